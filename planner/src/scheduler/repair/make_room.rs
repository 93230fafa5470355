//! Makes room for an exact window or a longer limit. Each flexible booking in the way is placed again once, within its
//! promise; if one cannot be, nothing moves.

use std::collections::BTreeSet;

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, MoveCause, Phase, Placement, Start, Time, Transaction, Window,
};

use crate::explain::conflicting_holds;
use crate::placement::placer::Placer;
use crate::scheduler::lifecycle::booking::{book, earliest_placement, plan_context, rebook_as_promised};
use crate::scheduler::sessions::silence::NodeSessions;
use crate::share::gpu_caps::GpuCaps;

/// These bound the work of one request.
const MAX_MOVABLE: usize = 256;
const MAX_TRIES: usize = 8;

fn can_move(allocation: &Allocation) -> bool {
    matches!(allocation.phase, Phase::Booked(_)) && allocation.is_movable() && allocation.held.is_none()
}

/// Runs `try_it`, and undoes it whatever it finds.
pub(crate) fn dry_run<T>(transaction: &mut Transaction, try_it: impl FnOnce(&mut Transaction) -> T) -> T {
    transaction.with_savepoint(|transaction| Err::<std::convert::Infallible, _>(try_it(transaction))).unwrap_err()
}

/// Devices for a request with an exact start, whose present holders can all move.
pub(crate) fn find_for_exact_window(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    new: &Allocation,
) -> Option<Placement> {
    let Start::At(start) = new.request().start else { return None };
    let ledger = transaction.ledger();
    let window =
        Window::starting(start, new.submission.kind.window_length_and_margin(new.request().limit, ledger.policy()).0);
    let before_its_end = ledger.booked_by_start().range(..(window.end, AllocationId(0))).rev();
    let in_the_way = before_its_end.filter_map(|&(_, id)| ledger.allocation(id)).filter(|other| {
        can_move(other)
            && other.request().options.within == new.request().options.within
            && other.placement().is_some_and(|placement| placement.window.overlaps(window))
    });
    let mut movable: BTreeSet<_> = in_the_way.take(MAX_MOVABLE).map(|other| other.id).collect();
    for _ in 0..MAX_TRIES {
        movable.first()?;
        let placement = dry_run(transaction, |transaction| {
            movable
                .iter()
                .try_for_each(|&id| transaction.update(id, Action::Unbook(MoveCause::MadeRoom(new.id))))
                .ok()?;
            earliest_placement(plan_context(transaction), contacts, new, start)
        })?;
        let take = |transaction: &mut Transaction| book(transaction, contacts, new.id, placement.clone());
        match dry_run(transaction, |transaction| {
            displace(transaction, contacts, new.id, (&placement, placement.window), take)
        }) {
            Ok(()) => return Some(placement),
            Err(stuck) if movable.remove(&stuck) => {}
            Err(_) => return None,
        }
    }
    None
}

/// For a placement that [`find_for_exact_window`] gave.
pub(crate) fn book_in_place_of_others(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<(), ApplyError> {
    let take = |transaction: &mut Transaction| book(transaction, contacts, id, placement.clone());
    displace(transaction, contacts, id, (&placement, placement.window), take).map_err(ApplyError::UnknownAllocation)
}

/// Takes back the bookings that are on the placement's devices during the window, calls `take`, and books them again.
/// The error names the allocation that could not give way; the caller must then undo the rest.
pub(crate) fn displace(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    (placement, window): (&Placement, Window),
    take: impl FnOnce(&mut Transaction) -> Result<(), ApplyError>,
) -> Result<(), AllocationId> {
    let others = conflicting_allocations(transaction, id, placement, window).map_err(|_| id)?;
    // One that cannot move may be in the way only for its memory, of which the others may free enough.
    let (moving, staying): (Vec<_>, Vec<_>) = others
        .into_iter()
        .map(|(_, other)| other)
        .partition(|&other| transaction.ledger().allocation(other).is_some_and(|it| can_move(it)));
    for &other in &moving {
        transaction.update(other, Action::Unbook(MoveCause::MadeRoom(id))).map_err(|_| other)?;
    }
    take(transaction).map_err(|_| staying.first().copied().unwrap_or(id))?;
    // The placement was found with more bookings taken back than these, which may have left room under a cap.
    let taker = transaction.ledger().live(id).map_err(|_| id)?;
    let caps = GpuCaps::of(transaction.ledger(), taker, plan_context(transaction).now);
    if caps.violation(window, placement).is_some() {
        return Err(id);
    }
    for other in moving {
        rebook_as_promised(transaction, contacts, other).map_err(|_| other)?;
    }
    Ok(())
}

/// In order of their start.
pub(crate) fn conflicting_allocations(
    transaction: &Transaction,
    id: AllocationId,
    placement: &Placement,
    window: Window,
) -> Result<BTreeSet<(Time, AllocationId)>, ApplyError> {
    let placer = Placer::new(plan_context(transaction), transaction.ledger().live(id)?)?;
    let holds = conflicting_holds(placer.context(), placement, window);
    Ok(holds.into_iter().filter(|hold| hold.holder != id).map(|hold| (hold.window.start, hold.holder)).collect())
}
