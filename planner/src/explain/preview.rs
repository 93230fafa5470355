//! What a request would become, booking nothing, and what lesser request would start sooner.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, AllocationRecord, ApplyError, Epoch, Explanation, NodeRange, Phase, Placement, Promise,
    Request, Run, Span, Start, Submission, Time, UserName, Window,
};

use crate::admission::admit;
use crate::explain::{blocking_allocations, blocking_cap};
use crate::placement::placer::{NodeFilter, Placer, largest_satisfying};
use crate::share::limits::{HOUR_MS, LimitViolation, booking_violation};
use crate::{PlanContext, SchedulerError, SubmissionDraft, explain};

/// `None` if no window can be named. A start now goes to `preferred` nodes if it can.
pub(crate) fn first_placement(
    site: PlanContext,
    allocation: &AllocationRecord,
    preferred: NodeFilter,
) -> Result<Option<Placement>, SchedulerError> {
    let placer = Placer::new(site, allocation)?;
    let search = placer.search_with_advice()?;
    let (first, request) = (*placer.starts().start(), allocation.request());
    let at_once = (first <= site.now).then(|| placer.earliest(&search, first, preferred));
    let placement = at_once.flatten().or_else(|| placer.earliest(&search, Time::MAX, &|_| true));
    match (request.start, placement) {
        (Start::At(asked), None) => {
            Err(SchedulerError::WindowTaken { asked, earliest: None, blocked_by: Vec::new(), cap: None })
        }
        (Start::At(asked), Some(later)) if later.window.start > asked => {
            let wanted = Window::starting(asked, later.window.length());
            let earliest = Some(Window::starting(later.window.start, request.limit));
            let cap = blocking_cap(site, allocation, asked);
            Err(SchedulerError::WindowTaken {
                asked,
                earliest,
                blocked_by: blocking_allocations(placer.context(), &later, wanted, allocation.id),
                cap,
            })
        }
        (_, placement) => Ok(placement),
    }
}

/// What keeps a request that holds nothing from being booked at `placement`. It is refused if waiting would not help.
pub(crate) fn check_booking_limits(
    site: PlanContext,
    allocation: &AllocationRecord,
    placement: &Placement,
) -> Result<Option<LimitViolation>, SchedulerError> {
    let (request, first_start) = (allocation.request(), *Placer::new(site, allocation)?.starts().start());
    let gpu_ms = berth_ledger::gpu_ms(placement.kept_milli_gpus(), request.limit);
    let is_too_large = |cap: &LimitViolation| matches!(cap, LimitViolation::GpuHoursAhead(_, most) if gpu_ms > u128::from(*most) * HOUR_MS);
    match booking_violation(site.ledger, allocation, placement, first_start, site.now) {
        Some(bound @ LimitViolation::ReservedTime { .. }) if allocation.submission.is_fixed() => {
            Err(SchedulerError::AgainstPolicy(format!("{bound}; ask for less, give some back, or ask an operator")))
        }
        Some(cap) if matches!(request.start, Start::At(_)) || is_too_large(&cap) => {
            Err(SchedulerError::AgainstPolicy(format!("it cannot be booked ahead: {cap}")))
        }
        restraint => Ok(restraint),
    }
}

/// The result has id 0. Dependencies are passed over, and an array is planned as its first task.
pub fn preview(
    site: PlanContext,
    user: UserName,
    is_operator: bool,
    mut draft: SubmissionDraft,
) -> Result<(Allocation, Explanation), SchedulerError> {
    draft.spec.validate()?;
    let terms = &mut draft.spec.options;
    (terms.dependencies, terms.array, terms.hold) = Default::default();
    let asked = draft.with_defaults(site, user, "preview".parse().expect("it is a valid key"), is_operator)?;
    let submission = admit(site, AllocationRecord::queued(AllocationId(0), asked, site.now), None)?;
    let mut record = AllocationRecord::queued(AllocationId(0), submission.clone(), site.now);
    let mut restrained = None;
    if let Some(placement) = first_placement(site, &record, &|_| true)?.map(Arc::new) {
        restrained = check_booking_limits(site, &record, &placement)?;
        record.promise =
            Some(Promise::first(&submission, placement.window)).filter(|_| !submission.request.options.preemptible);
        if placement.window.start <= site.now {
            (record.phase, record.attempt) =
                (Phase::Running(Run::starting(Epoch::default(), placement, site.now).into()), 1);
        } else {
            record.phase = Phase::Booked(placement);
        }
    }
    let mut explanation = explain(site, &record);
    if let Some(restraint) = restrained {
        explanation.reason += &format!("; but it may be queued first, with no promise, since {restraint}");
    }
    let id = record.id;
    Ok((Allocation::new(record).map_err(|cause| ApplyError::InvalidPlacement { id, cause })?, explanation))
}

/// A lesser request, and when it would start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alternative {
    /// What to change, as flags.
    pub flags: String,
    pub start: Time,
}

/// For each of its limit, GPUs, nodes and tasks: the most that would start soonest, if that is sooner.
pub fn alternatives(site: PlanContext, planned: &AllocationRecord) -> Vec<Alternative> {
    let Phase::Booked(placement) = &planned.phase else { return Vec::new() };
    let (request, gpus) = (planned.request(), planned.request().resources.gpus.clone().unwrap_or_default());
    let start_with = |change: &dyn Fn(&mut Request)| {
        let mut record = AllocationRecord::queued(planned.id, planned.submission.clone(), site.now);
        change(Arc::make_mut(&mut Arc::<Submission>::make_mut(&mut record.submission).request));
        record.request().resources.validate().ok()?;
        let placer = Placer::new(site, &record).ok()?;
        Some(placer.earliest(&placer.search().ok()?, placement.window.start, &|_| true)?.window.start)
    };
    let with_gpus = |set: fn(&mut berth_ledger::Gpus, u32)| {
        move |request: &mut Request, count: u64| {
            request.resources.gpus.iter_mut().for_each(|gpus| set(gpus, count as u32))
        }
    };
    let kind = gpus.kind.map(|kind| format!("{kind}:")).unwrap_or_default();
    type Dimension<'a> = (String, Option<u64>, &'a dyn Fn(&mut Request, u64));
    let dimensions: [Dimension; 6] = [
        ("--time ".into(), Some(request.limit.millis().div_ceil(60_000)), &|request, minutes| {
            request.limit = Span::from_secs(minutes * 60)
        }),
        (format!("--gpus {kind}"), gpus.total.map(u64::from), &with_gpus(|gpus, count| gpus.total = Some(count))),
        (
            format!("--gpus-per-node {kind}"),
            gpus.per_node.map(u64::from),
            &with_gpus(|gpus, count| gpus.per_node = Some(count)),
        ),
        (
            format!("--gpus-per-task {kind}"),
            gpus.per_task.map(u64::from),
            &with_gpus(|gpus, count| gpus.per_task = Some(count)),
        ),
        ("--nodes ".into(), request.resources.nodes.map(|range| range.min.into()), &|request, count| {
            request.resources.nodes = Some(NodeRange { min: count as u32, max: count as u32 });
        }),
        ("--ntasks ".into(), request.resources.tasks.map(u64::from), &|request, count| {
            request.resources.tasks = Some(count as u32)
        }),
    ];
    let lessen = |(flag, asked, set): Dimension| {
        let start_at = |value| start_with(&|request| set(request, value));
        let asked = asked.filter(|&asked| asked > 1)?;
        let soonest = start_at(1).filter(|&start| start < placement.window.start)?;
        let most = largest_satisfying(1..=asked - 1, |value| start_at(value) == Some(soonest));
        Some(Alternative { flags: format!("{flag}{most}"), start: soonest })
    };
    dimensions.into_iter().filter_map(lessen).collect()
}
