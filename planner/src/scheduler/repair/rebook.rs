//! Places a booking again once it has been unbooked.
//!
//! A fixed window takes other devices if there are any. A flexible booking is placed again within its promise if it can
//! be. If not, it keeps its place in line: it and those that it displaces are booked again in order of their old start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::work::Meter;
use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, DeviceHold, ExceptionCause, Ledger, MoveCause, Placement, Time,
    Transaction, Window,
};

use crate::placement::Placer;
use crate::scheduler::budget::MAX_MOVING_WORK;
use crate::scheduler::lifecycle::{MoveError, book, earliest_placement, plan_context};
use crate::scheduler::sessions::NodeSessions;
use crate::share::{GpuCaps, denied_access};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The hardware may yet come back in time, so the booking moves only if it can keep its promise.
    WithinPromise,
    MayBreakPromise,
}

/// Unbooks an allocation, and first the jobs that are booked inside it. Returns those jobs as they were.
pub fn unbook_with_jobs_inside(
    transaction: &mut Transaction,
    id: AllocationId,
    cause: MoveCause,
) -> Result<Vec<Arc<Allocation>>, ApplyError> {
    let mut inside = Vec::from_iter(transaction.ledger().placed_inside(id).cloned());
    sort_for_rebooking(&mut inside);
    for id in inside.iter().map(|job| job.id).chain([id]) {
        transaction.update(id, Action::Unbook(cause))?;
    }
    Ok(inside)
}

/// Fixed windows come first, since they have the least choice. The others keep the order of their starts.
pub(super) fn sort_for_rebooking(jobs: &mut [Arc<Allocation>]) {
    jobs.sort_by_key(|job| (!job.submission.is_fixed(), job.placement().map(|placement| placement.window.start)));
}

/// `old` and `inside` are as they were before [`unbook_with_jobs_inside`].
pub fn place_again(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    old: &Allocation,
    inside: &[Arc<Allocation>],
    cause: ExceptionCause,
    urgency: Urgency,
) -> Result<(), MoveError> {
    let placement = old.placement().ok_or(MoveError::NoPlacement)?;
    if old.submission.is_fixed() {
        take_other_devices(transaction, sessions, old, placement)?;
    } else {
        rebook_in_order(transaction, sessions, old.id, placement.clone(), cause, urgency)?;
    }
    place_jobs_inside(transaction, sessions, inside, cause)
}

/// Once their reservation is booked again.
pub fn place_jobs_inside(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    inside: &[Arc<Allocation>],
    cause: ExceptionCause,
) -> Result<(), MoveError> {
    inside.iter().try_for_each(|job| place_again(transaction, sessions, job, &[], cause, Urgency::MayBreakPromise))
}

/// This only books. If the window is due, it starts with the other due bookings.
fn take_other_devices(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Allocation,
    old: &Placement,
) -> Result<(), MoveError> {
    let context = plan_context(transaction);
    let find = |placer: Placer| placer.same_window(&placer.search().ok()?, old, &|node| sessions.reaches(node));
    let found = Placer::new(context, allocation).ok().and_then(find);
    // A job inside a reservation that has moved may find its old devices there.
    let reservation = allocation.request().options.within.and_then(|id| context.ledger.allocation(id));
    let may_keep_devices = reservation.is_some_and(|reservation| reservation.run().is_none());
    let new = found.filter(|new| new != old || may_keep_devices).ok_or(MoveError::NoPlacement)?;
    Ok(transaction.update(allocation.id, Action::Book(Arc::new(new)))?)
}

fn rebook_in_order(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    first: AllocationId,
    first_placement: Arc<Placement>,
    cause: ExceptionCause,
    urgency: Urgency,
) -> Result<(), MoveError> {
    let mut line = BTreeMap::from([((first_placement.window.start, first), first_placement)]);
    let (mut repaired, meter) = (BTreeSet::new(), Meter::start());
    while let Some(((_, id), old)) = line.pop_first() {
        repaired.insert(id);
        let allocation = transaction.ledger().live(id)?.clone();
        let mut placement = earliest_placement(plan_context(transaction), sessions, &allocation, Time::MAX);
        if !keeps_promise(&allocation, placement.as_ref()) {
            if urgency == Urgency::WithinPromise {
                return Err(MoveError::NoPlacement);
            }
            // Each that is displaced must be booked again in this entry, and will cost about what those so far have.
            let cost_with =
                |more: usize| meter.spent() / repaired.len() as u64 * (repaired.len() + line.len() + more) as u64;
            if sessions.reaches_all(&old)
                && let Some((shifted, displaced)) =
                    shift_on_same_devices(transaction.ledger(), &allocation, &old, &repaired)
                && cost_with(displaced.len()) <= MAX_MOVING_WORK
                && placement.as_ref().is_none_or(|free| shifted.window.start < free.window.start)
            {
                for (other, its_placement) in displaced {
                    transaction.update(other, Action::Unbook(MoveCause::Repair(cause)))?;
                    line.insert((its_placement.window.start, other), its_placement);
                }
                placement = Some(shifted);
            }
        }
        if !keeps_promise(&allocation, placement.as_ref()) {
            transaction.update(id, Action::WaivePromise(cause))?;
        }
        if let Some(placement) = placement {
            book(transaction, sessions, id, placement)?;
        }
    }
    Ok(())
}

fn keeps_promise(allocation: &Allocation, placement: Option<&Placement>) -> bool {
    allocation.promise.is_none_or(|promise| placement.is_some_and(|new| new.window.start <= promise.start_by()))
}

type Displaced = BTreeMap<AllocationId, Arc<Placement>>;

/// The earliest window on its old devices if the flexible bookings that were behind it give way, and which those are.
fn shift_on_same_devices(
    ledger: &Ledger,
    allocation: &Allocation,
    old: &Placement,
    repaired: &BTreeSet<AllocationId>,
) -> Option<(Placement, Displaced)> {
    let (now, options) = (ledger.header().time, &allocation.request().options);
    // These have limits of their own on when they may run, which only a fresh search respects.
    if options.may_be_cut_short() || options.deadline.is_some() || denied_access(ledger, allocation, old).is_some() {
        return None;
    }
    let gives_way = |hold: &DeviceHold| {
        let is_flexible = ledger.allocation(hold.holder).is_some_and(|holder| !holder.submission.is_fixed());
        is_flexible && !hold.started && hold.window.start >= old.window.start && !repaired.contains(&hold.holder)
    };
    let mut window = Window::starting(old.window.start.max(now), old.window.length());
    loop {
        let holds = holds_on_same_devices(ledger, allocation, old, window)?;
        let staying = holds.iter().filter(|hold| !gives_way(hold));
        match staying.map(|hold| hold.blocked_window(now).end).min() {
            Some(Time::MAX) => return None,
            Some(first_end) => window = Window::starting(first_end, window.length()),
            None if GpuCaps::of(ledger, allocation, now).violation(window, old).is_some() => return None,
            None => {
                let with_placement = |id| Some((id, ledger.allocation(id)?.placement()?.clone()));
                let displaced = holds.iter().filter_map(|hold| with_placement(hold.holder)).collect();
                return Some((Placement { window, ..old.clone() }, displaced));
            }
        }
    }
}

/// What is in the way of `old`'s devices, claims and memory during `window`. `None` if a share no longer fits its node.
fn holds_on_same_devices<'a>(
    ledger: &'a Ledger,
    allocation: &Allocation,
    old: &'a Placement,
    window: Window,
) -> Option<Vec<&'a DeviceHold>> {
    let now = ledger.header().time;
    let on_claims = ledger.calendar().conflicting_holds(ledger.fleet(), &old.claims, window, now);
    let mut holds = Vec::from_iter(on_claims.into_iter().map(|(_, hold)| hold));
    for share in &old.shares {
        let node = ledger.fleet().check_fit(share, &allocation.request().resources).ok()?;
        let (_, devices, timeline) = ledger.locate(share).ok()?;
        let lacks_memory = timeline.peak_memory_mib(window, now) + share.memory_mib > node.spec.bookable_memory_mib();
        holds.extend(timeline.holds_during(window, now).filter(|hold| lacks_memory || hold.devices.overlaps(&devices)));
    }
    Some(holds)
}
