//! `cancel`: ends an allocation, one of its steps, or one task of an array.

use berth_ledger::{Action, AllocationId, EndState, Outcome, Phase, Transaction};

use super::dependencies::has_task;
use super::permissions::{find_manageable, ordered_outcome};
use super::slices::{Slice, write_in_slices};
use crate::error::{SchedulerError, StateError};
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::{apply_known_result, split_task, stop};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

pub fn cancel(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    step: u32,
) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().schedule_report_checks([id]);
    if step == 0 {
        return write_in_slices(view, write, id, |transaction, slice| {
            cancel_slice(transaction, sessions, write, slice)
        });
    }
    write_once(view, write, |transaction| cancel_step(transaction, write, id, step).map(|()| WriteResult::of(id)))
}

pub fn cancel_task(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    array_id: AllocationId,
    index: u32,
) -> Result<WriteResult, SchedulerError> {
    if let Some(task) = view.ledger().task(array_id, index) {
        return cancel(view, sessions, write, task, 0);
    }
    write_once(view, write, |transaction| {
        let array = find_manageable(transaction.ledger(), write, array_id)?;
        if !has_task(&array, index) {
            return Err(SchedulerError::UnknownTask { array: array_id, index });
        }
        if array.has_waiting_task(index) {
            let task = split_task(transaction, array_id, index)?;
            stop(transaction, sessions, task, cancelled(transaction, write))?;
        }
        Ok(WriteResult::of(array_id))
    })
}

fn cancelled(transaction: &Transaction, write: &WriteContext) -> Outcome {
    ordered_outcome(transaction.ledger(), write, EndState::Cancelled, "cancelled")
}

fn cancel_slice(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    write: &WriteContext,
    &mut Slice { named, ref mut tasks, .. }: &mut Slice,
) -> Result<(), SchedulerError> {
    if tasks.is_empty() {
        return named.map_or(Ok(()), |id| cancel_one(transaction, sessions, write, id));
    }
    tasks.sort_by_key(|&id| (transaction.ledger().allocation(id).is_some_and(|task| task.run().is_some()), id));
    for &task in &*tasks {
        find_manageable(transaction.ledger(), write, task)?;
        apply_known_result(transaction, sessions, task)?;
        if transaction.ledger().live(task)?.is_live() {
            cancel_one(transaction, sessions, write, task)?;
        }
    }
    // A restore, or an earlier release's requeue, may have left tasks whose array has ended.
    if let Some(array) = named.filter(|&array| transaction.ledger().allocation(array).is_some()) {
        find_manageable(transaction.ledger(), write, array)?;
        transaction.update(array, Action::Stop(cancelled(transaction, write)))?;
    }
    Ok(())
}

fn cancel_one(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
) -> Result<(), SchedulerError> {
    let allocation = find_manageable(transaction.ledger(), write, id)?;
    let outcome = cancelled(transaction, write);
    match &allocation.phase {
        // It is ending anyway, so all that is left to cancel is another run.
        Phase::Releasing(run, ending) if allocation.may_run_again(run, ending) => {
            transaction.update(id, Action::Stop(outcome))?
        }
        Phase::Releasing(..) => {}
        _ => stop(transaction, sessions, id, outcome)?,
    }
    Ok(())
}

/// A step that has ended already stays as it is.
fn cancel_step(
    transaction: &mut Transaction,
    write: &WriteContext,
    id: AllocationId,
    number: u32,
) -> Result<(), SchedulerError> {
    match &find_manageable(transaction.ledger(), write, id)?.phase {
        Phase::Releasing(..) => Ok(()),
        Phase::Running(run) if run.steps.iter().any(|step| step.number == number) => {
            Ok(transaction.update(id, Action::CancelStep { number })?)
        }
        Phase::Running(run) if number <= run.last_step => Ok(()),
        _ => Err(StateError::UnknownStep { id, number }.into()),
    }
}
