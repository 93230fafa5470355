//! `cancel`: ends an allocation, one of its steps, or one task of an array.

use berth_ledger::{Action, AllocationId, EndState, Outcome, Phase, Transaction};

use super::dependencies::has_task;
use super::permissions::{find_manageable, ordered_outcome};
use crate::error::{SchedulerError, StateError};
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::{split_task, stop};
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
    write_once(view, write, |transaction| {
        match step {
            0 => cancel_allocation(transaction, sessions, write, id)?,
            number => cancel_step(transaction, write, id, number)?,
        }
        Ok(WriteResult::of(id))
    })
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

fn cancel_allocation(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
) -> Result<(), SchedulerError> {
    let tasks = Vec::from_iter(transaction.ledger().tasks_of(id).map(|(_, task)| task));
    // A restore, or an earlier release's requeue, may have left tasks whose array has ended.
    let has_only_tasks = transaction.ledger().allocation(id).is_none() && !tasks.is_empty();
    for task in tasks {
        let is_releasing = matches!(find_manageable(transaction.ledger(), write, task)?.phase, Phase::Releasing(..));
        // A live array stops its other tasks when it is stopped itself.
        if is_releasing || has_only_tasks {
            cancel_one(transaction, sessions, write, task)?;
        }
    }
    if has_only_tasks { Ok(()) } else { cancel_one(transaction, sessions, write, id) }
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
