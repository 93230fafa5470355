//! Decides whether a job that has ended runs again.

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, ExceptionCause, JobHold, Outcome, Phase, Transaction,
};

use super::after_restore;

/// A job that nodes keep failing to launch is given up at this attempt.
const MAX_LAUNCH_ATTEMPTS: u32 = 3;
/// A job that asks to run again after a node's failure may be the cause of it, so it is given up at this attempt.
const MAX_RUNS: u32 = 10;

/// Sets whether another run follows one that ends with this outcome.
pub fn with_requeue(stopped: &Allocation, outcome: Outcome) -> Outcome {
    let wants_another_run =
        stopped.request().options.requeue && stopped.attempt < MAX_RUNS && !stopped.submission.is_fixed();
    let node_failed = outcome.end_state == EndState::NodeFail && stopped.run().is_some();
    let requeue = outcome.requeue || node_failed && wants_another_run;
    Outcome { requeue: requeue && !stopped.work_lost, ..outcome }
}

/// Queues a job again that has just ended, if its user asked for that or if nothing of it ran.
pub fn retry_if_due(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    let allocation = transaction.ledger().live(id)?.clone();
    let Phase::Ended { outcome, run: Some(run), .. } = &allocation.phase else { return Ok(()) };
    let never_launched = outcome.end_state == EndState::NodeFail && !run.ran && !allocation.submission.is_fixed();
    let may_launch_again = never_launched && allocation.attempt < MAX_LAUNCH_ATTEMPTS;
    if !outcome.requeue && !may_launch_again {
        return Ok(());
    }
    transaction.update(id, Action::Requeue)?;
    if !outcome.requeue && allocation.promise.is_some() {
        transaction.update(id, Action::WaivePromise(ExceptionCause::LostHardware))?;
    }
    let ledger = transaction.ledger();
    let was_ordered_in_this_epoch = outcome.ordered_in >= ledger.header().epoch;
    if !was_ordered_in_this_epoch && allocation.held.is_none() && after_restore::may_have_run_again(ledger, &allocation)
    {
        let (attempt, why) = (allocation.attempt, &outcome.reason);
        let reason = format!("attempt {attempt} is over ({why}), and it may have run again since the restored backup");
        transaction.update(id, Action::Hold(JobHold::new(reason)))?;
    }
    Ok(())
}
