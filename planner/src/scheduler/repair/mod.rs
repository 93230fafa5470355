//! The one repair, for outages, late handovers and lost hardware alike.
//!
//! A fixed window takes other devices if there are any. A flexible booking is placed again within its promise if it
//! can be. If not it keeps its place in line: it and those it displaces are booked again in order of their old start.

pub mod make_room;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, DeviceHold, ExceptionCause, FitError, Kind, Ledger, MoveCause,
    NodeName, Phase, Placement, START_TOLERANCE, Span, Time, Transaction, Window,
};

use super::lifecycle::booking::{MoveError, book, earliest_placement, plan_context};
use super::sessions::silence::NodeSessions;
use super::windows::{cause_of, waive_promise_once};
use super::{Scheduler, recovery};
use crate::placement::placer::Placer;
use crate::share::access::denied_access;
use crate::share::gpu_caps::GpuCaps;

/// A booking on a silent node looks for other devices once its start is this near.
const EARLY_REPAIR_LEAD: Span = Span::from_secs(120);
/// Past this many, a repair displaces no more, which bounds the size of its entry.
const MAX_DISPLACED: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// The hardware may yet come back in time.
    WithinPromise,
    MayBreakPromise,
}

impl Scheduler {
    pub(crate) fn move_bookings_off_troubled_nodes(&mut self) {
        let mass_silence = self.contacts.is_mass_silence();
        for name in std::mem::take(&mut self.troubled) {
            if self.move_bookings_off(&name, mass_silence) {
                self.troubled.insert(name);
            }
        }
    }

    /// True if some booking that does not fit the node is still there, or a reservation still has a faulty GPU.
    pub(crate) fn move_bookings_off(&mut self, name: &NodeName, mass_silence: bool) -> bool {
        let mut left = self.swap_faulty_gpus(name);
        let dead = self.ledger.fleet().node(name.as_str()).is_some_and(|node| node.condition.is_given_up());
        let booked = self.ledger.holders(name).filter(|holder| holder.run().is_none());
        for id in Vec::from_iter(booked.map(|holder| holder.id)) {
            let Some((unfit, start)) = why_unfit(&self.ledger, id, name) else { continue };
            let urgency = match unfit {
                FitError::SilentNode(_) if dead || self.contacts.is_past_silence_grace(name) => {
                    Some(Urgency::MayBreakPromise)
                }
                FitError::SilentNode(_) | FitError::StrayWork(_) => {
                    (!mass_silence && start <= self.now() + EARLY_REPAIR_LEAD).then_some(Urgency::WithinPromise)
                }
                _ => Some(Urgency::MayBreakPromise),
            };
            if let Some(urgency) = urgency {
                self.repair(id, cause_of(self.ledger.fleet(), &unfit), urgency);
            }
            left |= why_unfit(&self.ledger, id, name).is_some();
        }
        left
    }

    pub(crate) fn repair(&mut self, id: AllocationId, cause: ExceptionCause, urgency: Urgency) {
        let Some(allocation) = self.ledger.allocation(id).cloned() else { return };
        let Phase::Booked(old) = &allocation.phase else { return };
        let fixed = allocation.submission.is_fixed();
        // It may have started since the backup, on the nodes that have yet to say so.
        if fixed
            && old.window.start <= self.now()
            && recovery::is_on_awaited_node(&self.ledger, &self.contacts, &allocation)
        {
            return;
        }
        if fixed && self.now() > old.window.start + START_TOLERANCE {
            self.decide_or_report(|transaction, _| waive_promise_once(transaction, id, cause));
        }
        let moved = self.decide(|transaction, contacts| {
            let inside = unbook_with_jobs_inside(transaction, id, MoveCause::Repair(cause))?;
            place_again(transaction, contacts, &allocation, &inside, cause, urgency)
        });
        if let Err(MoveError::Refused(refusal)) = moved {
            self.plan_refused(id, &refusal);
        }
    }
}

/// Unbooks an allocation, and first the jobs that are booked inside it. Returns those as they were.
pub(crate) fn unbook_with_jobs_inside(
    transaction: &mut Transaction,
    id: AllocationId,
    cause: MoveCause,
) -> Result<Vec<Arc<Allocation>>, ApplyError> {
    let mut inside: Vec<_> =
        transaction.ledger().jobs_inside(id).filter(|job| job.placement().is_some()).cloned().collect();
    inside.sort_by_key(|job| (!job.submission.is_fixed(), job.placement().map(|placement| placement.window.start)));
    for id in inside.iter().map(|job| job.id).chain([id]) {
        transaction.update(id, Action::Unbook(cause))?;
    }
    Ok(inside)
}

/// `old` and `inside` are as they were before [`unbook_with_jobs_inside`].
pub(crate) fn place_again(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    old: &Allocation,
    inside: &[Arc<Allocation>],
    cause: ExceptionCause,
    urgency: Urgency,
) -> Result<(), MoveError> {
    let placement = old.placement().ok_or(MoveError::NoPlacement)?;
    match old.submission.is_fixed() {
        true => take_other_devices(transaction, contacts, old, placement)?,
        false => rebook_in_order(transaction, contacts, (old.id, placement.clone()), cause, urgency)?,
    }
    inside.iter().try_for_each(|job| place_again(transaction, contacts, job, &[], cause, Urgency::MayBreakPromise))
}

fn why_unfit(ledger: &Ledger, id: AllocationId, node: &NodeName) -> Option<(FitError, Time)> {
    let allocation = ledger.allocation(id).filter(|allocation| allocation.submission.kind != Kind::Maintenance)?;
    let Phase::Booked(placement) = &allocation.phase else { return None };
    let (scope, share) =
        (ledger.scope(allocation.request().options.within).ok()?, &placement.shares[placement.share_index(node)?]);
    if denied_access(ledger, allocation, placement).is_some() {
        return Some((FitError::NoAccess(node.clone()), placement.window.start));
    }
    let unfit = scope.fleet().check_fit(share, &allocation.request().resources).err().or_else(|| {
        // Each share may fit a node that has lost memory, while together they do not.
        let (node, _, timeline) = scope.locate(share).ok()?;
        let peak_mib = timeline.peak_memory_mib(placement.window, Time::MIN);
        (peak_mib > node.spec.bookable_memory_mib()).then(|| FitError::Mismatch(share.node.clone()))
    });
    Some((unfit?, placement.window.start))
}

fn take_other_devices(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    allocation: &Allocation,
    old: &Placement,
) -> Result<(), MoveError> {
    let elsewhere = |placer: Placer| placer.same_window(&placer.search().ok()?, old, &|node| contacts.reaches(node));
    let other = Placer::new(plan_context(transaction), allocation).ok().and_then(elsewhere);
    // A job inside a reservation that has moved may find its old devices there.
    let is_inside = allocation
        .request()
        .options
        .within
        .is_some_and(|id| transaction.ledger().allocation(id).is_some_and(|it| it.run().is_none()));
    // It starts, if it is due, with the other due bookings.
    let other = other.filter(|other| other != old || is_inside).ok_or(MoveError::NoPlacement)?;
    Ok(transaction.update(allocation.id, Action::Book(Arc::new(other)))?)
}

fn rebook_in_order(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    (first, old): (AllocationId, Arc<Placement>),
    cause: ExceptionCause,
    urgency: Urgency,
) -> Result<(), MoveError> {
    let mut line = BTreeMap::from([((old.window.start, first), old)]);
    let mut repaired = BTreeSet::new();
    while let Some(((_, id), old)) = line.pop_first() {
        repaired.insert(id);
        let allocation = transaction.ledger().live(id)?.clone();
        let mut placement = earliest_placement(plan_context(transaction), contacts, &allocation, Time::MAX);
        let keeps_promise = |placement: &Option<Placement>| {
            allocation
                .promise
                .is_none_or(|promise| placement.as_ref().is_some_and(|new| new.window.start <= promise.start_by()))
        };
        if !keeps_promise(&placement) {
            if urgency == Urgency::WithinPromise {
                return Err(MoveError::NoPlacement);
            }
            let may_displace = repaired.len() + line.len() < MAX_DISPLACED && contacts.reaches_all(&old);
            let shifted = may_displace
                .then(|| shift_on_same_devices(transaction.ledger(), &allocation, &old, &repaired))
                .flatten();
            let is_sooner = |(shifted, _): &(Placement, _)| {
                placement.as_ref().is_none_or(|free| shifted.window.start < free.window.start)
            };
            if let Some((shifted, displaced)) = shifted.filter(is_sooner) {
                for (other, its_old) in displaced {
                    transaction.update(other, Action::Unbook(MoveCause::Repair(cause)))?;
                    line.insert((its_old.window.start, other), its_old);
                }
                placement = Some(shifted);
            }
        }
        if !keeps_promise(&placement) {
            transaction.update(id, Action::WaivePromise(cause))?;
        }
        if let Some(placement) = placement {
            book(transaction, contacts, id, placement)?;
        }
    }
    Ok(())
}

type Displaced = BTreeMap<AllocationId, Arc<Placement>>;

/// The earliest window on its old devices if the flexible bookings that were behind it give way, and which those are.
fn shift_on_same_devices(
    ledger: &Ledger,
    allocation: &Allocation,
    old: &Placement,
    repaired: &BTreeSet<AllocationId>,
) -> Option<(Placement, Displaced)> {
    let (now, terms) = (ledger.header().time, &allocation.request().options);
    // These have limits of their own on when they may run, which only a fresh search respects.
    if terms.may_be_cut_short() || terms.deadline.is_some() || denied_access(ledger, allocation, old).is_some() {
        return None;
    }
    let gives_way = |hold: &DeviceHold| {
        let flexible = ledger.allocation(hold.holder).is_some_and(|holder| !holder.submission.is_fixed());
        flexible && !hold.started && hold.window.start >= old.window.start && !repaired.contains(&hold.holder)
    };
    let mut window = Window::starting(old.window.start.max(now), old.window.length());
    loop {
        let on_claims = ledger.calendar().conflicting_holds(ledger.fleet(), &old.claims, window, now);
        let mut in_the_way: Vec<_> = on_claims.into_iter().map(|(_, hold)| hold).collect();
        for share in &old.shares {
            let node = ledger.fleet().check_fit(share, &allocation.request().resources).ok()?;
            let (_, devices, timeline) = ledger.locate(share).ok()?;
            let short_of_memory =
                timeline.peak_memory_mib(window, now) + share.memory_mib > node.spec.bookable_memory_mib();
            let holds = timeline.holds_during(window, now);
            in_the_way.extend(holds.filter(|hold| short_of_memory || hold.devices.overlaps(&devices)));
        }
        match in_the_way.iter().filter(|hold| !gives_way(hold)).map(|hold| hold.blocked_window(now).end).min() {
            Some(Time::MAX) => return None,
            Some(end) => window = Window::starting(end, window.length()),
            None if GpuCaps::of(ledger, allocation, now).violation(window, old).is_some() => return None,
            None => {
                let placement_of =
                    |hold: &&DeviceHold| Some((hold.holder, ledger.allocation(hold.holder)?.placement()?.clone()));
                return Some((
                    Placement { window, ..old.clone() },
                    in_the_way.iter().filter_map(placement_of).collect(),
                ));
            }
        }
    }
}
