//! `requeue`: a job, or the failed tasks of an array, run again under their own ids. They are admitted anew.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, ApplyError, Change, DependencyResult, EndState, IndexSet,
    Outcome, Phase, Transaction,
};

use super::submit::load_dependency_targets;
use crate::SchedulerError;
use crate::admission::{admit, request_mut};
use crate::explain::display_id;
use crate::scheduler::lifecycle::booking::plan_context;
use crate::scheduler::recovery::check_runs_are_known;
use crate::scheduler::windows::give_up_on_silent_nodes;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};

/// What a requeue needs from the history, since the ledger keeps nothing that has ended.
#[derive(Clone, Debug)]
pub struct RequeueInput {
    /// The jobs as they were last committed: one, or tasks of one array. An array stands for the tasks that it never ran.
    pub jobs: Vec<Arc<Allocation>>,
    /// Their array, likewise, if they are tasks and it is still in the history.
    pub array: Option<Arc<Allocation>>,
    /// As for [`Scheduler::create_recalling`].
    pub dependency_results: Vec<(AllocationId, DependencyResult)>,
    /// False if the command has been dropped from the history, to keep its user within their bound.
    pub has_work: bool,
    pub hold: bool,
}

impl Scheduler {
    /// `id` is what the user named.
    pub fn requeue(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        asked: RequeueInput,
    ) -> Result<WriteResult, SchedulerError> {
        self.reported.insert(id);
        self.capacity_freed = true;
        self.once(write, |transaction, contacts| {
            for job in &asked.jobs {
                let job = current_record(transaction, job)?;
                write.check_may_manage(&job)?;
                check_runs_are_known(transaction.ledger(), contacts, job.id, &[job.id].into())?;
                let named = display_id(transaction.ledger(), job.id);
                requeue_one(transaction, write, &job, &asked).map_err(|rejection| match rejection {
                    SchedulerError::WrongState(cause) => {
                        SchedulerError::WrongState(format!("allocation {named} cannot be requeued: {cause}"))
                    }
                    other => other,
                })?;
                if transaction.ledger().allocation(job.id).is_some() && job.progress.is_none() {
                    // Asking for another run accepts that this one may live on where nobody can stop it.
                    give_up_on_silent_nodes(transaction, contacts, job.id)?;
                }
            }
            Ok(WriteResult::of(id))
        })
    }
}

fn current_record(transaction: &Transaction, committed: &Arc<Allocation>) -> Result<Arc<Allocation>, SchedulerError> {
    let ended = Some(committed).filter(|it| !it.is_live());
    let found = transaction.ledger().allocation(committed.id).or(ended).cloned();
    found.ok_or_else(|| SchedulerError::Unfinished(format!("allocation {} was just ending", committed.id)))
}

fn wrong_state<T>(cause: &str) -> Result<T, SchedulerError> {
    Err(SchedulerError::WrongState(cause.to_owned()))
}

fn requeue_one(
    transaction: &mut Transaction,
    write: &WriteContext,
    job: &Arc<Allocation>,
    asked: &RequeueInput,
) -> Result<(), SchedulerError> {
    match &job.phase {
        _ if job.submission.is_fixed() => return wrong_state("its window is fixed; ask for a new one"),
        _ if job.work_lost => return wrong_state("the restored backup lacks its command; submit it again"),
        _ if !asked.has_work => {
            return wrong_state("its command is no longer kept (bounds.script_mib_per_user); submit it again");
        }
        _ if job.progress.is_some() => return requeue_tasks_never_run(transaction, write, job, asked),
        Phase::Queued | Phase::Booked(_) => return wrong_state("it has not started yet"),
        Phase::Releasing(_, outcome) if outcome.requeue => {}
        Phase::Running(_) | Phase::Releasing(..) => stop_for_another_run(transaction, write, job)?,
        Phase::Ended { .. } => {
            if let Some(array) = &asked.array {
                reopen(transaction, &*current_record(transaction, array)?)?;
            }
            revive(transaction, job, asked)?
        }
    }
    let array = job.request().options.task.and_then(|task| transaction.ledger().allocation(task.array));
    if let Some(held) = array.and_then(|array| array.held.clone()) {
        transaction.update(job.id, Action::Hold(*held))?;
    }
    Ok(if asked.hold { write.hold(transaction, job.id) } else { Ok(()) }?)
}

/// The job as it would stand in the queue.
fn queued_again(job: &AllocationRecord) -> AllocationRecord {
    let mut queued = AllocationRecord { phase: Phase::Queued, ..job.clone() };
    if let Some(run) = job.run().filter(|run| run.clock_step > Default::default()) {
        let limit = job.request().limit.millis().saturating_sub(run.clock_step.millis());
        request_mut(&mut queued).limit = berth_ledger::Span::from_millis(limit);
    }
    queued
}

fn stop_for_another_run(
    transaction: &mut Transaction,
    write: &WriteContext,
    job: &Allocation,
) -> Result<(), SchedulerError> {
    let admitted = admit(plan_context(transaction), queued_again(job), Some(job))?;
    if admitted.request.resources != job.request().resources {
        return wrong_state("the policy has changed where it may run; cancel it, and then requeue it");
    }
    if admitted.request.options.account != job.request().options.account {
        return wrong_state("the policy has given its user an account; cancel it, and then requeue it");
    }
    let again = Outcome { requeue: true, ..write.outcome(transaction.ledger(), EndState::Cancelled, "requeued") };
    Ok(transaction.update(job.id, Action::Stop(again))?)
}

fn revive(transaction: &mut Transaction, ended: &Arc<Allocation>, asked: &RequeueInput) -> Result<(), SchedulerError> {
    // Dependencies bind a job until it has run once.
    if ended.attempt == 0 {
        load_dependency_targets(transaction, &ended.submission, asked.dependency_results.clone())?;
    }
    let admitted = admit(plan_context(transaction), queued_again(ended), Some(ended))?;
    transaction.apply(Change::RequeueEnded(ended.clone()))?;
    if admitted != transaction.ledger().live(ended.id)?.submission {
        transaction.update(ended.id, Action::Amend(admitted))?;
    }
    Ok(())
}

/// The indices that an array had not given out when it was stopped.
fn never_run(transaction: &Transaction, array: &AllocationRecord) -> IndexSet {
    let (Some(all), Some(progress)) = (&array.request().options.array, &array.progress) else {
        return IndexSet::default();
    };
    let live = IndexSet::from_runs(transaction.ledger().tasks_of(array.id).map(|(index, _)| (index, index)));
    [&progress.waiting, &progress.succeeded, &progress.failed, &live]
        .into_iter()
        .fold(all.indices.clone(), |left, other| left.difference(other))
}

fn with_progress(
    array: &Allocation,
    edit: impl FnOnce(&mut berth_ledger::ArrayProgress),
) -> Result<Arc<Allocation>, ApplyError> {
    let mut record = AllocationRecord::clone(array);
    record.progress.as_deref_mut().map(edit);
    Allocation::new(record).map(Arc::new).map_err(|cause| ApplyError::InvalidPlacement { id: array.id, cause })
}

/// A task runs only while its array is live, which throttles it, cancels it and takes in its result.
fn reopen(transaction: &mut Transaction, array: &Allocation) -> Result<(), ApplyError> {
    if array.is_live() {
        return Ok(());
    }
    // If some tasks never ran, it ends again as it did before.
    let ran_all = never_run(transaction, array).is_empty();
    transaction
        .apply(Change::RequeueEnded(with_progress(array, |progress| drop(progress.stopped.take_if(|_| ran_all)))?))
}

fn requeue_tasks_never_run(
    transaction: &mut Transaction,
    write: &WriteContext,
    array: &Allocation,
    asked: &RequeueInput,
) -> Result<(), SchedulerError> {
    let indices = never_run(transaction, array);
    let has_failed_tasks = array.progress.as_ref().is_some_and(|progress| !progress.failed.is_empty());
    match (indices.is_empty(), array.is_live()) {
        (true, _) if has_failed_tasks => Ok(()),
        (true, _) => wrong_state("none of its tasks has failed; name one to run it again"),
        (false, true) => wrong_state("it was cancelled, and its last tasks have yet to end"),
        (false, false) => {
            let whole = with_progress(array, |progress| (progress.waiting, progress.stopped) = (indices, None))?;
            revive(transaction, &whole, asked)?;
            Ok(if asked.hold { write.hold(transaction, array.id) } else { Ok(()) }?)
        }
    }
}
