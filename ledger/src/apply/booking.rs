//! The rules of `apply` for taking devices: no overlap (G1), whole bookings (G2) and kept promises (G4).

use std::sync::Arc;

use super::completeness::checked_allocation;
use super::exclusivity::check_free;
use crate::base::{START_TOLERANCE, Span, Window};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase, Promise};
use crate::model::completeness::check_on_fleet;
use crate::model::placement::Placement;
use crate::model::request::{Kind, Start, Submission};
use crate::state::{Ledger, Readiness};

pub(super) fn book(
    ledger: &Ledger,
    mut record: AllocationRecord,
    placement: &Arc<Placement>,
) -> Result<Allocation, ApplyError> {
    let (id, window, now) = (record.id, placement.window, ledger.header.time);
    let as_asked = match record.request().start {
        Start::Earliest => window.start >= now,
        Start::NotBefore(time) => window.start >= time.max(now),
        Start::At(time) => window.start == time && now <= time + START_TOLERANCE,
    };
    match record.promise {
        Some(Promise::Fixed(fixed)) if fixed != window => return Err(ApplyError::FixedWindowMoved { id, fixed }),
        Some(Promise::Fixed(_)) => {}
        _ if !as_asked => return Err(ApplyError::WrongStart { id, start: window.start }),
        Some(Promise::StartBy(promised)) if window.start > promised => {
            return Err(ApplyError::BrokenPromise { id, promised });
        }
        Some(Promise::StartBy(_)) => {}
        None if !matches!(ledger.readiness(&record, None), Readiness::Met(time) if time <= window.start) => {
            return Err(ApplyError::UnmetDependency(id));
        }
        None if record.request().options.preemptible => {}
        None => record.promise = Some(Promise::first(&record.submission, window)),
    }
    if let Some(last) = record.moves.last_mut().filter(|last| last.to.is_none() && last.at == now) {
        last.to = Some(window.start);
    }
    record.phase = Phase::Booked(placement.clone());
    let booked = checked_allocation(record)?;
    let (scope, resources) = (ledger.scope(booked.request().options.within)?, &booked.request().resources);
    for share in placement.shares.iter().filter(|_| booked.submission.kind != Kind::Maintenance) {
        scope.fleet().check_fit(share, resources)?;
    }
    if let Some(nested) = &resources.nested {
        check_on_fleet(placement, nested, scope.fleet()).map_err(|cause| ApplyError::InvalidPlacement { id, cause })?;
    }
    check_free(&scope, id, placement, window, now)?;
    Ok(booked)
}

/// Gives it a longer limit on the same devices.
/// `length` is that of the new window, without a job's margin.
pub(super) fn extend(
    ledger: &Ledger,
    mut record: AllocationRecord,
    length: Span,
    limit: Span,
) -> Result<Allocation, ApplyError> {
    let (id, scope) = (record.id, ledger.scope(record.request().options.within)?);
    let is_job = record.submission.kind.is_job();
    let placement = match &mut record.phase {
        Phase::Booked(placement) => placement,
        Phase::Running(run) => &mut run.placement,
        _ => return Err(ApplyError::IllegalTransition { id, state: record.state(), action: "be extended" }),
    };
    let window = Window::starting(placement.window.start, if is_job { length + placement.margin } else { length });
    if window.end <= placement.window.end || placement.work_end() <= ledger.header.time {
        return Err(ApplyError::NotLonger(id));
    }
    check_free(&scope, id, placement, Window { start: placement.window.end, end: window.end }, ledger.header.time)?;
    Arc::make_mut(placement).window = window;
    Arc::make_mut(&mut Arc::<Submission>::make_mut(&mut record.submission).request).limit = limit;
    if let Some(Promise::Fixed(fixed)) = &mut record.promise {
        *fixed = window;
    }
    checked_allocation(record)
}
