//! The step from a placement to a booking or a start.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, ApplyError, Change, Dependencies, Kind, Ledger, Placement,
    Readiness, Time, Transaction,
};

use crate::PlanContext;
use crate::admission::request_mut;
use crate::placement::placer::Placer;
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{launches, recovery};
use crate::share::access::denied_access;

/// Why a booking stays as it was. It ends the transaction that tried to move it, undoing that.
pub(crate) enum MoveError {
    NoPlacement,
    Refused(ApplyError),
}

impl From<ApplyError> for MoveError {
    fn from(refusal: ApplyError) -> Self {
        Self::Refused(refusal)
    }
}

/// The ledger as a transaction has it so far.
pub(crate) fn plan_context<'a>(transaction: &'a Transaction) -> PlanContext<'a> {
    PlanContext::of(transaction.ledger(), transaction.ledger().header().time)
}

/// The earliest placement that starts by `latest`, on nodes that this leader reaches.
pub(crate) fn earliest_placement(
    site: PlanContext,
    contacts: &NodeSessions,
    allocation: &AllocationRecord,
    latest: Time,
) -> Option<Placement> {
    let placer = Placer::new(site, allocation).ok()?;
    placer.earliest(&placer.search().ok()?, latest, &|node| contacts.reaches(node))
}

/// Books again, within its promise, one that this transaction has taken back.
pub(crate) fn rebook_as_promised(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
) -> Result<(), MoveError> {
    let allocation = transaction.ledger().live(id)?;
    let promised = allocation.promise.map_or(Time::MAX, |promise| promise.start_by());
    let placement =
        earliest_placement(plan_context(transaction), contacts, allocation, promised).ok_or(MoveError::NoPlacement)?;
    Ok(book(transaction, contacts, id, placement)?)
}

/// Books a queued allocation, or an array's next task, and starts it if its time has come and its nodes are ready.
pub(crate) fn book(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<(), ApplyError> {
    let (ledger, start) = (transaction.ledger(), placement.window.start);
    let (queued, due) = (ledger.live(id)?, start <= plan_context(transaction).now);
    // Without a promise it is bound by its dependencies, and they may have been queued again since it was last booked.
    let is_met = || matches!(ledger.readiness(queued, ledger.next_task(queued)), Readiness::Met(time) if time <= start);
    if queued.promise.is_none() && !is_met() {
        return Ok(());
    }
    let id = match transaction.ledger().next_task(transaction.ledger().live(id)?) {
        Some(index) => split_keeping_delays(transaction, id, index)?,
        None => id,
    };
    transaction.update(id, Action::Book(Arc::new(placement)))?;
    if due && is_ready_to_start(transaction.ledger(), contacts, transaction.ledger().live(id)?) {
        launches::start(transaction, id)?;
    }
    Ok(())
}

/// Gives a waiting task of an array an id of its own.
pub(crate) fn split_task(
    transaction: &mut Transaction,
    array: AllocationId,
    index: u32,
) -> Result<AllocationId, ApplyError> {
    let id = transaction.ledger().header().next_id;
    transaction.apply(Change::SplitArrayTask { array, index, id }).map(|()| id)
}

/// A task leaves its array's dependencies behind. A delay that has yet to pass goes with it, or it could be moved earlier.
fn split_keeping_delays(
    transaction: &mut Transaction,
    array: AllocationId,
    index: u32,
) -> Result<AllocationId, ApplyError> {
    let (now, whole) = (plan_context(transaction).now, transaction.ledger().live(array)?.clone());
    let is_delayed = matches!(transaction.ledger().readiness(&whole, Some(index)), Readiness::Met(time) if time > now);
    let id = split_task(transaction, array, index)?;
    if is_delayed {
        let (mut task, all) =
            (AllocationRecord::clone(transaction.ledger().live(id)?), &whole.request().options.dependencies);
        request_mut(&mut task).options.dependencies = Dependencies { items: all.delays().collect(), any: all.any };
        transaction.update(id, Action::Amend(task.submission))?;
    }
    Ok(id)
}

pub(crate) fn is_ready_to_start(ledger: &Ledger, contacts: &NodeSessions, booked: &Allocation) -> bool {
    let needs_no_agent = booked.submission.kind == Kind::Maintenance;
    booked.held.is_none()
        && booked.placement().is_some_and(|placement| needs_no_agent || contacts.reaches_all(placement))
        && (needs_no_agent || !recovery::is_on_awaited_node(ledger, contacts, booked))
        && booked.placement().is_some_and(|placement| denied_access(ledger, booked, placement).is_none())
        && ledger.check_handed_over(booked).is_ok()
}
