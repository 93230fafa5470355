//! The rules of `apply` for taking devices: no overlap (G1), whole bookings (G2) and kept promises (G4).

use std::sync::Arc;

use crate::planted::{Fault, is_planted};
use crate::rules::checked_allocation;
use crate::{
    Allocation, AllocationId, AllocationRecord, ApplyError, DeviceHold, Devices, Kind, Ledger, Node, Phase, Placement,
    Promise, Readiness, START_TOLERANCE, Scope, Span, Start, Submission, Time, Window, claim_rules,
};

pub(crate) fn book(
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
        crate::whole::check_on_fleet(placement, nested, scope.fleet())
            .map_err(|cause| ApplyError::InvalidPlacement { id, cause })?;
    }
    check_free(&scope, id, placement, window, now)?;
    Ok(booked)
}

/// Gives it a longer limit on the same devices.
/// `length` is that of the new window, without a job's margin.
pub(crate) fn extend(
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

fn check_free(
    scope: &Scope,
    id: AllocationId,
    placement: &Placement,
    during: Window,
    now: Time,
) -> Result<(), ApplyError> {
    if scope.reservation().is_some_and(|outer| during.start < outer.window.start || during.end > outer.window.end) {
        return Err(ApplyError::OutsideReservation(id));
    }
    for share in &placement.shares {
        let (node, devices, timeline) = scope.locate(share)?;
        timeline.holds_during(during, now).try_for_each(|hold| check_no_overlap(node, &devices, hold))?;
        check_memory(node, &devices, timeline.free_during(during, now).memory_mib)?;
    }
    claim_rules::check_claims_free(scope, &placement.claims, during, now)
}

impl Ledger {
    /// Checks that a booking's devices are in service, and that their nodes have confirmed every earlier release.
    pub fn check_handed_over(&self, allocation: &Allocation) -> Result<(), ApplyError> {
        let Some(placement) = allocation.placement().filter(|_| allocation.submission.kind != Kind::Maintenance) else {
            return Ok(());
        };
        let within = allocation.request().options.within;
        if let Some(reservation) = within.filter(|&id| self.allocation(id).is_none_or(|it| it.run().is_none())) {
            return Err(ApplyError::NoOpenReservation(reservation));
        }
        let scope = self.scope(within)?;
        for share in &placement.shares {
            scope.fleet().check_fit(share, &allocation.request().resources)?;
            let (node, devices, timeline) = scope.locate(share)?;
            timeline.started().try_for_each(|hold| check_no_overlap(node, &devices, hold))?;
            let in_use = timeline.started().map(|hold| hold.devices.memory_mib).sum();
            check_memory(node, &devices, node.spec.bookable_memory_mib().saturating_sub(in_use))?;
        }
        // Only what is in use reaches back to the first instant.
        let in_use = Window::starting(Time::MIN, Span::from_millis(1));
        claim_rules::check_claims_free(&scope, &placement.claims, in_use, Time::MIN)
    }
}

pub(crate) fn check_start(ledger: &Ledger, allocation: &Allocation, placement: &Placement) -> Result<(), ApplyError> {
    let (id, window, now) = (allocation.id, placement.window, ledger.header.time);
    let late = now > window.start + START_TOLERANCE;
    // A late flexible job would lose part of its limit, so it must be booked afresh.
    if !window.contains(now) || late && !allocation.submission.is_fixed() {
        return Err(ApplyError::OutsideWindow { id, window });
    }
    if late && allocation.exceptions.is_empty() {
        return Err(ApplyError::BrokenPromise { id, promised: window.start });
    }
    ledger.check_handed_over(allocation)
}

pub(crate) fn check_no_overlap(node: &Node, devices: &Devices, hold: &DeviceHold) -> Result<(), ApplyError> {
    let (name, holder) = (&node.spec.name, hold.holder);
    if let Some(slot) = devices.gpus.first_common(&hold.devices.gpus).filter(|_| !is_planted(Fault::NoOverlapCheck)) {
        let gpu = node.spec.gpus[slot as usize].uuid.clone();
        return Err(ApplyError::GpuAlreadyBooked { node: name.clone(), gpu, holder });
    }
    match devices.cores.first_common(&hold.devices.cores) {
        Some(core) => Err(ApplyError::CoreAlreadyBooked { node: name.clone(), core, holder }),
        None => Ok(()),
    }
}

pub(crate) fn check_memory(node: &Node, devices: &Devices, free_mib: u64) -> Result<(), ApplyError> {
    if devices.memory_mib > free_mib {
        let (node, asked_mib) = (node.spec.name.clone(), devices.memory_mib);
        return Err(ApplyError::MemoryOverbooked { node, asked_mib, free_mib });
    }
    Ok(())
}
