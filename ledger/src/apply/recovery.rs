//! The rules of `apply` for an attempt that nodes report after a restore.
//!
//! It has run already, so only what is true for ever is checked: that it is whole, and that nobody else has its devices.

use super::arrays::split_array_task;
use super::claims::{check_claims_free, check_stored_claims};
use super::transaction::{Transaction, Undo};
use crate::base::{AllocationId, Span, Time, Window};
use crate::calendar::DeviceHold;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, Phase};
use crate::model::completeness::FitError;
use crate::model::placement::{Placement, Share};
use crate::model::request::Kind;
use crate::state::{Ledger, Scope};

impl Transaction<'_> {
    /// The caller undoes it if it fails.
    pub(super) fn recover(&mut self, new: &Allocation) -> Result<(), ApplyError> {
        let (id, header) = (new.id, self.ledger.header());
        let is_earlier = new.run().map_or(new.progress.is_some(), |run| run.epoch < header.epoch);
        let follows = |old: &Allocation| {
            old.version < new.version && old.submission.user == new.submission.user && old.progress.is_none()
        };
        if !is_earlier || id >= header.next_id || self.ledger.allocation(id).is_some_and(|old| !follows(old)) {
            return Err(ApplyError::NotRecoverable(id));
        }
        check_jobs_inside(self.ledger, new)?;
        let old = self.ledger.put_allocation(id, None);
        self.undo.push(Undo::Allocation(id, old));
        match new.placement().filter(|_| new.is_live()) {
            Some(placement) => check_free(self.ledger, new, placement)?,
            None => self.charge(new),
        }
        if let Some(task) = new.request().options.task
            && let Some(array) = self.ledger.allocation(task.array).filter(|array| array.has_waiting_task(task.index))
        {
            let [rest, _] = split_array_task(array, task.index, id)?;
            self.put(rest);
        }
        self.put(new.clone());
        Ok(())
    }
}

/// While a job inside a reservation has devices, the reservation can only start, or last longer.
fn check_jobs_inside(ledger: &Ledger, new: &Allocation) -> Result<(), ApplyError> {
    let old = ledger.allocation(new.id).and_then(|old| old.placement());
    let keeps_all = match (old, &new.phase) {
        (Some(old), Phase::Running(run)) => {
            let Placement { window, shares, claims, .. } = &*run.placement;
            (&old.shares, &old.claims, old.window.start) == (shares, claims, window.start)
                && old.window.end <= window.end
        }
        _ => false,
    };
    match ledger.jobs_inside(new.id).find(|job| !keeps_all && job.held_shares().next().is_some()) {
        Some(job) => Err(ApplyError::RecoveryConflict { id: new.id, holder: job.id }),
        None => Ok(()),
    }
}

fn check_free(ledger: &Ledger, new: &Allocation, placement: &Placement) -> Result<(), ApplyError> {
    let (id, window, within) = (new.id, placement.window, new.request().options.within);
    let scope = ledger.scope(within)?;
    let has_started = within.and_then(|id| ledger.allocation(id)).is_none_or(|outer| outer.run().is_some());
    let is_outside = |outer: &Placement| window.start < outer.window.start || window.end > outer.window.end;
    if !has_started || scope.reservation().is_some_and(is_outside) {
        return Err(ApplyError::OutsideReservation(id));
    }
    for share in new.held_shares() {
        if let Some(holder) = conflicting_holder(ledger, &scope, share, window)? {
            return Err(ApplyError::RecoveryConflict { id, holder });
        }
    }
    // Only what is in use reaches back to the first instant.
    let in_use = Window::starting(Time::MIN, Span::from_millis(1));
    let claims = &placement.claims;
    check_claims_free(&scope, claims, in_use, Time::MIN)
        .and_then(|()| check_claims_free(&scope, claims, window, Time::MIN))
        .and_then(|()| within.map_or_else(|| check_stored_claims(ledger, claims, window), |_| Ok(())))
        .map_err(|refusal| match refusal {
            ApplyError::AlreadyClaimed { holder, .. } => ApplyError::RecoveryConflict { id, holder },
            other => other,
        })
}

/// One that has the share's devices or its memory, now or during the window.
fn conflicting_holder(
    ledger: &Ledger,
    scope: &Scope,
    share: &Share,
    window: Window,
) -> Result<Option<AllocationId>, ApplyError> {
    let (node, devices, timeline) = scope.locate(share)?;
    let room_mib = node.spec.bookable_memory_mib().checked_sub(share.memory_mib);
    let room_mib = room_mib.filter(|_| share.cores.is_subset(&node.spec.bookable_cores()));
    let room_mib = room_mib.ok_or_else(|| FitError::Mismatch(share.node.clone()))?;
    let is_in_use = |hold: &DeviceHold| {
        hold.started && ledger.allocation(hold.holder).is_some_and(|it| it.submission.kind != Kind::Maintenance)
    };
    let holds = Vec::from_iter(timeline.holds().iter().filter(|hold| is_in_use(hold) || hold.window.overlaps(window)));
    let overfills = |counts: &dyn Fn(&DeviceHold) -> bool| {
        holds.iter().filter(|hold| counts(hold)).map(|hold| hold.devices.memory_mib).sum::<u64>() > room_mib
    };
    let is_rival = |hold: &&&DeviceHold| {
        hold.devices.overlaps(&devices)
            || is_in_use(hold) && overfills(&is_in_use)
            || overfills(&|other| other.window.contains(hold.window.start.max(window.start)))
    };
    // Bookings come last in a timeline, and they are the ones that can give way.
    Ok(holds.iter().rev().find(is_rival).map(|hold| hold.holder))
}
