//! G4: refuses a booking or a start that breaks a promised start time without a recorded cause.

use crate::base::{START_TOLERANCE, Time, Window};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase, Promise};
use crate::model::request::Start;
use crate::state::{Ledger, Readiness};

/// Checks that `record` may be booked for `window`, and returns the promise that it then has.
pub(super) fn promise_after_booking(
    ledger: &Ledger,
    record: &AllocationRecord,
    window: Window,
) -> Result<Option<Promise>, ApplyError> {
    let (id, now) = (record.id, ledger.header.time);
    let starts_as_asked = match record.request().start {
        Start::Earliest => window.start >= now,
        Start::NotBefore(time) => window.start >= time.max(now),
        Start::At(time) => window.start == time && now <= time + START_TOLERANCE,
    };
    let dependencies_are_met =
        || matches!(ledger.readiness(record, None), Readiness::Met(time) if time <= window.start);
    match record.promise {
        Some(Promise::Fixed(fixed)) if fixed != window => Err(ApplyError::FixedWindowMoved { id, fixed }),
        // A fixed window may be booked again on other devices even after it has begun.
        Some(Promise::Fixed(_)) => Ok(record.promise),
        _ if !starts_as_asked => Err(ApplyError::WrongStart { id, start: window.start }),
        Some(Promise::StartBy(promised)) if window.start > promised => Err(ApplyError::BrokenPromise { id, promised }),
        Some(Promise::StartBy(_)) => Ok(record.promise),
        None if !dependencies_are_met() => Err(ApplyError::UnmetDependency(id)),
        None if record.request().options.preemptible => Ok(None),
        None => Ok(Some(Promise::first(&record.submission, window))),
    }
}

/// Checks that an allocation that is booked for `window` may start `now`.
pub(super) fn check_start_time(allocation: &Allocation, window: Window, now: Time) -> Result<(), ApplyError> {
    let id = allocation.id;
    let is_late = now > window.start + START_TOLERANCE;
    // A flexible job that starts late would lose part of its limit, so it must be booked again instead.
    if !window.contains(now) || is_late && !allocation.submission.is_fixed() {
        return Err(ApplyError::OutsideWindow { id, window });
    }
    if is_late && allocation.exceptions.is_empty() {
        return Err(ApplyError::BrokenPromise { id, promised: window.start });
    }
    Ok(())
}

/// An entry may take a booking back, but by its end it must have booked the allocation again or waived its promise.
pub(super) fn check_promise_is_booked(allocation: &Allocation) -> Result<(), ApplyError> {
    match (&allocation.phase, allocation.promise) {
        (Phase::Queued, Some(promise)) => {
            Err(ApplyError::BrokenPromise { id: allocation.id, promised: promise.start_by() })
        }
        _ => Ok(()),
    }
}
