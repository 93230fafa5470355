//! Takes back an attempt that nodes report after a restore.
//!
//! The attempt has run already, so only the permanent rules are checked: it has all that it asked for (G2), and nobody
//! else has its devices (G1).

use super::arrays::split_array_task;
use super::charges::charge_for_run;
use super::claims::{check_claims_free, check_claims_released, check_stored_claims};
use super::undo_log::UndoLog;
use crate::base::{AllocationId, Time, Window};
use crate::calendar::DeviceHold;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, Phase};
use crate::model::completeness::FitError;
use crate::model::placement::{Placement, Share};
use crate::model::request::Kind;
use crate::state::{Ledger, Scope};

/// Adds `new`, or replaces an older version of it. If this fails, the caller must undo its writes.
pub(super) fn recover(log: &mut UndoLog, new: &Allocation) -> Result<(), ApplyError> {
    let (id, header) = (new.id, log.ledger.header());
    let is_from_earlier_epoch = new.run().map_or(new.progress.is_some(), |run| run.epoch < header.epoch);
    let may_replace_stored = log.ledger.allocation(id).is_none_or(|old| {
        old.version < new.version && old.submission.user == new.submission.user && old.progress.is_none()
    });
    if !is_from_earlier_epoch || id >= header.next_id || !may_replace_stored {
        return Err(ApplyError::NotRecoverable(id));
    }
    check_jobs_inside(log.ledger, new)?;
    // The old version goes first, so that its holds do not conflict with the new one's.
    log.remove_allocation(id);
    match new.placement().filter(|_| new.is_live()) {
        Some(placement) => check_no_conflict(log.ledger, new, placement)?,
        None => charge_for_run(log, new),
    }
    if let Some(task) = new.request().options.task
        && let Some(array) = log.ledger.allocation(task.array)
        && array.has_waiting_task(task.index)
    {
        let (rest, _) = split_array_task(array, task.index, id)?;
        log.put_allocation(rest);
    }
    log.put_allocation(new.clone());
    Ok(())
}

/// While a job inside a reservation holds devices, recovery may only start that reservation or lengthen it.
fn check_jobs_inside(ledger: &Ledger, new: &Allocation) -> Result<(), ApplyError> {
    let old = ledger.allocation(new.id).and_then(|old| old.placement());
    let keeps_its_devices = match (old, &new.phase) {
        (Some(old), Phase::Running(run)) => {
            let Placement { window, shares, claims, .. } = &*run.placement;
            (&old.shares, &old.claims, old.window.start) == (shares, claims, window.start)
                && old.window.end <= window.end
        }
        _ => false,
    };
    match ledger.placed_inside(new.id).next().filter(|_| !keeps_its_devices) {
        Some(job) => Err(ApplyError::RecoveryConflict { id: new.id, holder: job.id }),
        None => Ok(()),
    }
}

fn check_no_conflict(ledger: &Ledger, new: &Allocation, placement: &Placement) -> Result<(), ApplyError> {
    let (id, window, within) = (new.id, placement.window, new.request().options.within);
    let scope = ledger.scope(within)?;
    if let (Some(reservation_id), Some(reservation)) = (within, scope.reservation())
        && !(ledger.has_started(reservation_id) && reservation.window.covers(window))
    {
        return Err(ApplyError::OutsideReservation(id));
    }
    for share in new.held_shares() {
        if let Some(holder) = conflicting_holder(ledger, &scope, share, window)? {
            return Err(ApplyError::RecoveryConflict { id, holder });
        }
    }
    let as_conflict = |error| match error {
        ApplyError::AlreadyClaimed { holder, .. } => ApplyError::RecoveryConflict { id, holder },
        other => other,
    };
    let claims = &placement.claims;
    check_claims_released(&scope, claims).map_err(as_conflict)?;
    check_claims_free(&scope, claims, window, Time::MIN).map_err(as_conflict)?;
    if within.is_none() {
        check_stored_claims(ledger, claims, window).map_err(as_conflict)?;
    }
    Ok(())
}

/// An allocation that holds the share's devices or its memory, now or during the window.
fn conflicting_holder(
    ledger: &Ledger,
    scope: &Scope,
    share: &Share,
    window: Window,
) -> Result<Option<AllocationId>, ApplyError> {
    let (node, devices, timeline) = scope.locate(share)?;
    let bookable_mib = node.spec.bookable_memory_mib();
    if share.memory_mib > bookable_mib || !share.cores.is_subset(&node.spec.bookable_cores()) {
        return Err(FitError::Mismatch(share.node.clone()).into());
    }
    let room_mib = bookable_mib - share.memory_mib;
    let is_in_use = |hold: &DeviceHold| {
        hold.started && ledger.allocation(hold.holder).is_some_and(|it| it.submission.kind != Kind::Maintenance)
    };
    let holds = Vec::from_iter(timeline.holds().iter().filter(|hold| is_in_use(hold) || hold.window.overlaps(window)));
    let exceed_memory = |counts: &dyn Fn(&DeviceHold) -> bool| {
        holds.iter().filter(|hold| counts(hold)).map(|hold| hold.devices.memory_mib).sum::<u64>() > room_mib
    };
    let conflicts = |hold: &&&DeviceHold| {
        hold.devices.overlaps(&devices)
            || is_in_use(hold) && exceed_memory(&is_in_use)
            || exceed_memory(&|other| other.window.contains(hold.window.start.max(window.start)))
    };
    // Search from the end: bookings come last in a timeline, and only they can be moved out of the way.
    Ok(holds.iter().rev().find(conflicts).map(|hold| hold.holder))
}
