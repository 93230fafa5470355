//! Turns a placement into a booking, and starts it at once if it can.

use std::sync::Arc;

use berth_ledger::{
    Action, AllocationId, AllocationRecord, ApplyError, Change, Dependencies, Placement, Readiness, Time, Transaction,
};

use super::start::{is_ready_to_start, start};
use crate::admission::request_mut;
use crate::placement::{Placer, PlanContext};
use crate::scheduler::sessions::NodeSessions;

/// Why a booking could not be made or moved. It ends the transaction that tried, which undoes the try.
#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error("there is no placement for it")]
    NoPlacement,
    #[error(transparent)]
    Refused(#[from] ApplyError),
}

/// The ledger as a transaction has it so far.
pub fn plan_context<'a>(transaction: &'a Transaction) -> PlanContext<'a> {
    PlanContext::of(transaction.ledger(), transaction.ledger().header().time)
}

/// The earliest placement that starts by `latest`, on nodes that this leader reaches.
pub fn earliest_placement(
    context: PlanContext,
    sessions: &NodeSessions,
    allocation: &AllocationRecord,
    latest: Time,
) -> Option<Placement> {
    let placer = Placer::new(context, allocation).ok()?;
    placer.earliest(&placer.search().ok()?, latest, &|node| sessions.reaches(node))
}

/// Books a queued allocation, or an array's next task, and starts it if its time has come and its nodes are ready.
pub fn book(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<(), ApplyError> {
    let (ledger, start_time) = (transaction.ledger(), placement.window.start);
    let queued = ledger.live(id)?;
    let next_task = ledger.next_task(queued);
    // Without a promise it is bound by its dependencies, and they may have been queued again since it was last booked.
    let dependencies_met = || matches!(ledger.readiness(queued, next_task), Readiness::Met(time) if time <= start_time);
    if queued.promise.is_none() && !dependencies_met() {
        return Ok(());
    }
    let id = match next_task {
        Some(index) => split_task_keeping_delays(transaction, id, index)?,
        None => id,
    };
    transaction.update(id, Action::Book(Arc::new(placement)))?;
    start_if_due(transaction, sessions, id)
}

/// Starts a booking that has just been made, if its time has come and its nodes are ready.
pub fn start_if_due(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let booked = ledger.live(id)?;
    let is_due = booked.placement().is_some_and(|placement| placement.window.start <= ledger.header().time);
    if is_due && is_ready_to_start(ledger, sessions, booked) {
        start(transaction, id)?;
    }
    Ok(())
}

/// Books an allocation that this transaction has unbooked again, within its promise.
pub fn rebook_as_promised(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
) -> Result<(), MoveError> {
    let allocation = transaction.ledger().live(id)?;
    let promised = allocation.promise.map_or(Time::MAX, |promise| promise.start_by());
    let placement = earliest_placement(plan_context(transaction), sessions, allocation, promised);
    Ok(book(transaction, sessions, id, placement.ok_or(MoveError::NoPlacement)?)?)
}

/// Gives a waiting task of an array an id of its own.
pub fn split_task(transaction: &mut Transaction, array: AllocationId, index: u32) -> Result<AllocationId, ApplyError> {
    let id = transaction.ledger().header().next_id;
    transaction.apply(Change::SplitArrayTask { array, index, id })?;
    Ok(id)
}

/// A task leaves its array's dependencies behind. A delay that has yet to pass goes with it, or backfill could move the
/// task too early.
fn split_task_keeping_delays(
    transaction: &mut Transaction,
    array_id: AllocationId,
    index: u32,
) -> Result<AllocationId, ApplyError> {
    let ledger = transaction.ledger();
    let array = ledger.live(array_id)?.clone();
    let is_delayed =
        matches!(ledger.readiness(&array, Some(index)), Readiness::Met(time) if time > ledger.header().time);
    let id = split_task(transaction, array_id, index)?;
    if is_delayed {
        let all = &array.request().options.dependencies;
        let mut task = AllocationRecord::clone(transaction.ledger().live(id)?);
        request_mut(&mut task).options.dependencies = Dependencies { items: all.delays().collect(), any: all.any };
        transaction.update(id, Action::Amend(task.submission))?;
    }
    Ok(id)
}
