//! `requeue`: a job, or the failed tasks of an array, run again under their own ids. They are admitted anew.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, ApplyError, ArrayProgress, Change, DependencyResult, EndState,
    IndexSet, Ledger, Outcome, Phase, Span, Submission, Transaction,
};

use super::dependencies::load_dependency_targets;
use super::hold::put_on_hold;
use super::permissions::ordered_outcome;
use super::slices::{slice_budget, write_resuming};
use crate::admission::{admit, request_mut};
use crate::error::{RequeueError, SchedulerError, StateError, UnfinishedError};
use crate::scheduler::idempotency::{WriteContext, WriteResult};
use crate::scheduler::lifecycle::after_restore::check_runs_are_known;
use crate::scheduler::lifecycle::{give_up_on_silent_nodes, plan_context};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::wording::display_id;

/// What a requeue needs from the history, since the ledger keeps nothing that has ended.
#[derive(Clone, Debug)]
pub struct RequeueInput {
    /// The jobs as they were last committed: one, or tasks of one array. An array stands for the tasks that it never ran.
    pub jobs: Vec<Arc<Allocation>>,
    /// Their array as it was last committed, if they are tasks and it is still in the history.
    pub array: Option<Arc<Allocation>>,
    /// The results of those of their dependencies that have left the ledger.
    pub dependency_results: Vec<(AllocationId, DependencyResult)>,
    /// False if the command has been dropped from the history, to keep its user within their bound.
    pub has_work: bool,
    pub hold: bool,
}

pub fn requeue(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    input: RequeueInput,
) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().schedule_report_checks([id]);
    view.agenda_mut().note_request_ready();
    write_resuming(view, write, id, |transaction, resumed| {
        // If the array has ended since the last slice, what was read of it is out of date.
        if resumed.is_some() && transaction.ledger().allocation(id).is_none() {
            return Err(UnfinishedError::JustEnding(id).into());
        }
        let (budget, first) = (slice_budget(), resumed.unwrap_or(0));
        for (position, job) in (0..).zip(&input.jobs).skip(first as usize) {
            if position > first && budget.is_spent() {
                return Ok(Some(position));
            }
            let job = current_record(transaction.ledger(), job)?;
            write.check_may_manage(&job)?;
            check_runs_are_known(transaction.ledger(), sessions, job.id, &[job.id].into())?;
            check_requeueable(&job, &input).map_err(|cause| cannot_requeue(transaction.ledger(), job.id, cause))?;
            if job.progress.is_some() {
                requeue_tasks_never_run(transaction, write, &job, &input)?;
                continue;
            }
            requeue_job(transaction, write, &job, &input)?;
            if transaction.ledger().allocation(job.id).is_some() {
                // By asking for another run, the user accepts that this one may live on where nobody can stop it.
                give_up_on_silent_nodes(transaction, sessions, job.id)?;
            }
        }
        Ok(None)
    })
}

fn cannot_requeue(ledger: &Ledger, id: AllocationId, cause: RequeueError) -> SchedulerError {
    StateError::CannotRequeue { id: display_id(ledger, id), cause }.into()
}

/// If it was live when it was read and has ended since, the caller must read it again.
fn current_record(ledger: &Ledger, committed: &Arc<Allocation>) -> Result<Arc<Allocation>, UnfinishedError> {
    match ledger.allocation(committed.id) {
        Some(live) => Ok(live.clone()),
        None if committed.is_live() => Err(UnfinishedError::JustEnding(committed.id)),
        None => Ok(committed.clone()),
    }
}

fn check_requeueable(job: &Allocation, input: &RequeueInput) -> Result<(), RequeueError> {
    if job.submission.is_fixed() {
        Err(RequeueError::FixedWindow)
    } else if job.work_lost {
        Err(RequeueError::CommandLostInRestore)
    } else if !input.has_work {
        Err(RequeueError::CommandPruned)
    } else {
        Ok(())
    }
}

fn requeue_job(
    transaction: &mut Transaction,
    write: &WriteContext,
    job: &Arc<Allocation>,
    input: &RequeueInput,
) -> Result<(), SchedulerError> {
    match &job.phase {
        Phase::Queued | Phase::Booked(_) => {
            return Err(cannot_requeue(transaction.ledger(), job.id, RequeueError::NotStarted));
        }
        Phase::Releasing(_, outcome) if outcome.requeue => {}
        Phase::Running(_) | Phase::Releasing(..) => stop_for_another_run(transaction, write, job)?,
        Phase::Ended { .. } => {
            if let Some(array) = &input.array {
                let array = current_record(transaction.ledger(), array)?;
                reopen_array(transaction, &array)?;
            }
            requeue_ended(transaction, job, input)?
        }
    }
    let array = job.request().options.task.and_then(|task| transaction.ledger().allocation(task.array));
    if let Some(array_hold) = array.and_then(|array| array.held.clone()) {
        transaction.update(job.id, Action::Hold(*array_hold))?;
    }
    if input.hold {
        put_on_hold(transaction, write, job.id)?;
    }
    Ok(())
}

/// Admits the job as it would stand in the queue.
fn readmit(transaction: &Transaction, job: &AllocationRecord) -> Result<Arc<Submission>, SchedulerError> {
    let mut queued = AllocationRecord { phase: Phase::Queued, ..job.clone() };
    // Its limit was lengthened to make up for a step of the clock, which the next run does not need.
    if let Some(run) = job.run().filter(|run| run.clock_step > Span::ZERO) {
        let limit_ms = job.request().limit.millis().saturating_sub(run.clock_step.millis());
        request_mut(&mut queued).limit = Span::from_millis(limit_ms);
    }
    admit(plan_context(transaction), queued, Some(job)).map_err(|error| match error {
        SchedulerError::WrongState(cause) => {
            cannot_requeue(transaction.ledger(), job.id, RequeueError::NotAdmitted(Box::new(cause)))
        }
        other => other,
    })
}

/// A running job's request cannot be amended, so it must be admitted just as it is.
fn stop_for_another_run(
    transaction: &mut Transaction,
    write: &WriteContext,
    job: &Allocation,
) -> Result<(), SchedulerError> {
    let (admitted, ledger) = (readmit(transaction, job)?, transaction.ledger());
    if admitted.request.resources != job.request().resources {
        return Err(cannot_requeue(ledger, job.id, RequeueError::PartitionsChanged));
    }
    if admitted.request.options.account != job.request().options.account {
        return Err(cannot_requeue(ledger, job.id, RequeueError::AccountChanged));
    }
    let outcome = Outcome { requeue: true, ..ordered_outcome(ledger, write, EndState::Cancelled, "requeued") };
    Ok(transaction.update(job.id, Action::Stop(outcome))?)
}

fn requeue_ended(
    transaction: &mut Transaction,
    ended: &Arc<Allocation>,
    input: &RequeueInput,
) -> Result<(), SchedulerError> {
    // Dependencies bind a job until it has run once.
    if ended.attempt == 0 {
        load_dependency_targets(transaction, &ended.submission, input.dependency_results.clone())?;
    }
    let admitted = readmit(transaction, ended)?;
    transaction.apply(Change::RequeueEnded(ended.clone()))?;
    if admitted != transaction.ledger().live(ended.id)?.submission {
        transaction.update(ended.id, Action::Amend(admitted))?;
    }
    Ok(())
}

/// A task runs only while its array is live, since the array throttles it, cancels it and records its result.
fn reopen_array(transaction: &mut Transaction, array: &Allocation) -> Result<(), ApplyError> {
    if array.is_live() {
        return Ok(());
    }
    // If some tasks never ran, the array stays stopped, and ends again as it did before.
    let has_run_all = tasks_never_run(transaction.ledger(), array).is_empty();
    let reopened = with_progress(array, |progress| {
        if has_run_all {
            progress.stopped = None;
        }
    })?;
    transaction.apply(Change::RequeueEnded(reopened))
}

fn requeue_tasks_never_run(
    transaction: &mut Transaction,
    write: &WriteContext,
    array: &Allocation,
    input: &RequeueInput,
) -> Result<(), SchedulerError> {
    let ledger = transaction.ledger();
    let indices = tasks_never_run(ledger, array);
    let has_failed_tasks = array.progress.as_ref().is_some_and(|progress| !progress.failed.is_empty());
    let goes_on = array.is_live() && array.progress.as_ref().is_some_and(|progress| progress.stopped.is_none());
    if indices.is_empty() || goes_on && has_failed_tasks {
        // The caller names the failed tasks one by one, beside their array.
        return if has_failed_tasks {
            Ok(())
        } else {
            Err(cannot_requeue(ledger, array.id, RequeueError::NoFailedTask))
        };
    }
    if array.is_live() {
        return Err(cannot_requeue(ledger, array.id, RequeueError::TasksStillEnding));
    }
    let reopened = with_progress(array, |progress| {
        (progress.waiting, progress.skipped) = (indices, IndexSet::default());
        progress.stopped = None;
    })?;
    requeue_ended(transaction, &reopened, input)?;
    if input.hold {
        put_on_hold(transaction, write, array.id)?;
    }
    Ok(())
}

/// The indices that an array skipped, or had not given out when it was stopped.
fn tasks_never_run(ledger: &Ledger, array: &AllocationRecord) -> IndexSet {
    let (Some(all), Some(progress)) = (&array.request().options.array, &array.progress) else {
        return IndexSet::default();
    };
    let live = ledger.tasks_of(array.id).map(|(index, _)| (index, index));
    let others = [&progress.waiting, &progress.succeeded, &progress.failed].into_iter().flat_map(IndexSet::runs);
    all.indices.difference(&IndexSet::from_runs(others.chain(live)))
}

fn with_progress(array: &Allocation, edit: impl FnOnce(&mut ArrayProgress)) -> Result<Arc<Allocation>, ApplyError> {
    let mut record = AllocationRecord::clone(array);
    if let Some(progress) = &mut record.progress {
        edit(progress);
    }
    Allocation::new(record).map(Arc::new).map_err(|cause| ApplyError::InvalidPlacement { id: array.id, cause })
}
