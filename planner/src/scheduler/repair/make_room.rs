//! Makes room for an exact window or a longer limit. Each flexible booking in the way is placed again once, within its
//! promise. If one cannot be, nothing moves.

use std::collections::BTreeSet;
use std::convert::Infallible;

use berth_ledger::work::Budget;
use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, Ledger, MoveCause, Phase, Placement, Start, Time, Transaction, Window,
};

use crate::placement::{Placer, conflicting_holds};
use crate::scheduler::budget::MAX_MOVING_WORK;
use crate::scheduler::lifecycle::{book, earliest_placement, plan_context, rebook_as_promised};
use crate::scheduler::sessions::NodeSessions;
use crate::share::GpuCaps;

/// How many bookings are set aside to look for devices, and how many sets of devices are tried.
const MAX_MOVABLE: usize = 256;
const MAX_TRIES: usize = 8;

/// Runs `trial`, and undoes its changes whatever it returns.
pub fn dry_run<T>(transaction: &mut Transaction, trial: impl FnOnce(&mut Transaction) -> T) -> T {
    let Err(result) = transaction.with_savepoint(|transaction| Err::<Infallible, _>(trial(transaction)));
    result
}

/// Finds devices for a request with an exact start, whose present holders can all move. It changes nothing.
pub fn find_for_exact_window(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    new: &Allocation,
) -> Option<Placement> {
    let Start::At(start) = new.request().start else { return None };
    let budget = Budget::of(MAX_MOVING_WORK);
    let mut movable = movable_during(transaction.ledger(), new, start, budget.share());
    for _ in 0..MAX_TRIES {
        if movable.is_empty() || budget.is_spent() {
            return None;
        }
        let placement = dry_run(transaction, |transaction| {
            let unbooking = budget.share();
            for &id in movable.iter().take_while(|_| !unbooking.is_spent()) {
                transaction.update(id, Action::Unbook(MoveCause::MadeRoom(new.id))).ok()?;
            }
            earliest_placement(plan_context(transaction), sessions, new, start)
        })?;
        match dry_run(transaction, |transaction| displace_and_book(transaction, sessions, new.id, &placement, budget)) {
            Ok(()) => return Some(placement),
            // The next try leaves that booking where it is.
            Err(stuck) if movable.remove(&stuck) => {}
            Err(_) => return None,
        }
    }
    None
}

/// For a placement that [`find_for_exact_window`] gave, which has shown that this costs no more than its budget.
pub fn book_in_place_of_others(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<(), ApplyError> {
    displace_and_book(transaction, sessions, id, &placement, Budget::of(u64::MAX))
        .map_err(ApplyError::UnknownAllocation)
}

fn displace_and_book(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    placement: &Placement,
    budget: Budget,
) -> Result<(), AllocationId> {
    let take = |transaction: &mut Transaction| book(transaction, sessions, id, placement.clone());
    displace(transaction, sessions, id, placement, placement.window, budget, take)
}

/// The flexible bookings that overlap the new request's window, in its own reservation or on the open cluster.
fn movable_during(ledger: &Ledger, new: &Allocation, start: Time, budget: Budget) -> BTreeSet<AllocationId> {
    let (length, _) = new.submission.kind.window_length_and_margin(new.request().limit, ledger.policy());
    let window = Window::starting(start, length);
    let latest_first = ledger.booked_by_start().range(..(window.end, AllocationId(0))).rev();
    let latest_first = latest_first.take_while(|_| !budget.is_spent());
    let overlapping = latest_first.filter_map(|&(_, id)| ledger.allocation(id)).filter(|other| {
        can_move(other)
            && other.request().options.within == new.request().options.within
            && other.placement().is_some_and(|placement| placement.window.overlaps(window))
    });
    overlapping.take(MAX_MOVABLE).map(|other| other.id).collect()
}

fn can_move(allocation: &Allocation) -> bool {
    matches!(allocation.phase, Phase::Booked(_)) && allocation.is_movable() && allocation.held.is_none()
}

/// Unbooks the bookings that are on the placement's devices during `window`, calls `take`, and books them again.
///
/// The error names the allocation that could not give way, or at which the budget ran out. The caller must then undo the rest.
pub fn displace(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    placement: &Placement,
    window: Window,
    budget: Budget,
    take: impl FnOnce(&mut Transaction) -> Result<(), ApplyError>,
) -> Result<(), AllocationId> {
    let others = conflicting_allocations(transaction, id, placement, window).map_err(|_| id)?;
    // One that cannot move may be in the way only for its memory, of which the others may free enough.
    let (moving, staying): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|&other| transaction.ledger().allocation(other).is_some_and(|other| can_move(other)));
    let check_budget = |other| if budget.is_spent() { Err(other) } else { Ok(()) };
    for &other in &moving {
        check_budget(other)?;
        transaction.update(other, Action::Unbook(MoveCause::MadeRoom(id))).map_err(|_| other)?;
    }
    take(transaction).map_err(|_| staying.first().copied().unwrap_or(id))?;
    // The placement was found with more bookings unbooked than these, which may have left room under a cap.
    let context = plan_context(transaction);
    let taker = context.ledger.live(id).map_err(|_| id)?;
    if GpuCaps::of(context.ledger, taker, context.now).violation(window, placement).is_some() {
        return Err(id);
    }
    for other in moving {
        check_budget(other)?;
        rebook_as_promised(transaction, sessions, other).map_err(|_| other)?;
    }
    Ok(())
}

/// The other allocations that are on the placement's devices during `window`, in order of their start.
pub fn conflicting_allocations(
    transaction: &Transaction,
    id: AllocationId,
    placement: &Placement,
    window: Window,
) -> Result<Vec<AllocationId>, ApplyError> {
    let placer = Placer::new(plan_context(transaction), transaction.ledger().live(id)?)?;
    let holds = conflicting_holds(placer.context(), placement, window).into_iter().filter(|hold| hold.holder != id);
    let by_start = BTreeSet::from_iter(holds.map(|hold| (hold.window.start, hold.holder)));
    Ok(by_start.into_iter().map(|(_, holder)| holder).collect())
}
