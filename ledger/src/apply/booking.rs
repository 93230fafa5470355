//! Books devices for an allocation, or extends its booking. Each guarantee is checked in turn.

use std::sync::Arc;

use super::completeness::{check_fits_fleet, checked_allocation};
use super::exclusivity::check_free;
use super::promises::promise_after_booking;
use crate::base::{Span, Window};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase, Promise};
use crate::model::change::Action;
use crate::model::placement::Placement;
use crate::state::Ledger;

pub(super) fn book(
    ledger: &Ledger,
    mut record: AllocationRecord,
    placement: &Arc<Placement>,
) -> Result<Allocation, ApplyError> {
    let (id, window, now) = (record.id, placement.window, ledger.header.time);
    record.promise = promise_after_booking(ledger, &record, window)?;
    // If the booking was taken back a moment ago, this is where it moved to.
    if let Some(last_move) = record.moves.last_mut().filter(|last| last.to.is_none() && last.at == now) {
        last_move.to = Some(window.start);
    }
    record.phase = Phase::Booked(placement.clone());
    let booked = checked_allocation(record)?;
    let scope = ledger.scope(booked.request().options.within)?;
    check_fits_fleet(scope.fleet(), &booked, placement)?;
    check_free(&scope, id, placement, window, now)?;
    Ok(booked)
}

/// Gives an allocation a longer time `limit` on the same devices.
///
/// `length` is the length of the new window, without a job's handover margin.
pub(super) fn extend(
    ledger: &Ledger,
    mut record: AllocationRecord,
    length: Span,
    limit: Span,
) -> Result<Allocation, ApplyError> {
    let (id, now) = (record.id, ledger.header.time);
    let scope = ledger.scope(record.request().options.within)?;
    let is_job = record.submission.kind.is_job();
    let placement = match &mut record.phase {
        Phase::Booked(placement) => placement,
        Phase::Running(run) => &mut run.placement,
        _ => return Err(ApplyError::IllegalTransition { id, state: record.state(), action: "be extended" }),
    };
    let window = Window::starting(placement.window.start, if is_job { length + placement.margin } else { length });
    if window.end <= placement.window.end || placement.work_end() <= now {
        return Err(ApplyError::NotLonger(id));
    }
    let added = Window { start: placement.window.end, end: window.end };
    check_free(&scope, id, placement, added, now)?;
    Arc::make_mut(placement).window = window;
    let submission = Arc::make_mut(&mut record.submission);
    Arc::make_mut(&mut submission.request).limit = limit;
    if let Some(Promise::Fixed(fixed)) = &mut record.promise {
        *fixed = window;
    }
    checked_allocation(record)
}

/// The placement of `next`, and the part of its window that `action` has just added.
///
/// `None` if the action takes no time from the cluster, which a job inside a reservation never does.
pub(super) fn newly_booked_time<'a>(
    current: &Allocation,
    next: &'a Allocation,
    action: &Action,
) -> Option<(&'a Placement, Window)> {
    let takes_devices = matches!(action, Action::Book(_) | Action::Extend { .. } | Action::ExtendForClockStep(_));
    if !takes_devices || next.request().options.within.is_some() {
        return None;
    }
    let placement = next.placement()?;
    let start = current.placement().map_or(placement.window.start, |shorter| shorter.window.end);
    Some((placement, Window { start, end: placement.window.end }))
}
