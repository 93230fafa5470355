//! Finds smaller requests that would start sooner.

use berth_ledger::{AllocationRecord, NodeRange, Phase, Request, Span, Time};

use crate::admission::request_mut;
use crate::bisect::largest_satisfying;
use crate::placement::{Placer, PlanContext};

/// A smaller request, and when it would start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alternative {
    /// What to change, as flags.
    pub flags: String,
    pub start: Time,
}

/// One count of a request that could be lowered.
struct Dimension {
    /// The flag, up to where its number goes.
    flag: String,
    asked: Option<u64>,
    set: fn(&mut Request, u64),
}

/// For each of its limit, GPUs, nodes and tasks: the most that would start soonest, if that is sooner.
pub fn alternatives(context: PlanContext, planned: &AllocationRecord) -> Vec<Alternative> {
    let Phase::Booked(placement) = &planned.phase else { return Vec::new() };
    let planned_start = placement.window.start;
    let lower = |Dimension { flag, asked, set }| {
        let start_with = |value| start_if_changed(context, planned, planned_start, |request| set(request, value));
        let asked = asked.filter(|&asked| asked > 1)?;
        let soonest = start_with(1).filter(|&start| start < planned_start)?;
        let largest = largest_satisfying(1..=asked - 1, |value| start_with(value) == Some(soonest));
        Some(Alternative { flags: format!("{flag}{largest}"), start: soonest })
    };
    dimensions(planned.request()).into_iter().filter_map(lower).collect()
}

fn start_if_changed(
    context: PlanContext,
    planned: &AllocationRecord,
    latest: Time,
    change: impl FnOnce(&mut Request),
) -> Option<Time> {
    let mut record = AllocationRecord::queued(planned.id, planned.submission.clone(), context.now);
    change(request_mut(&mut record));
    record.request().resources.validate().ok()?;
    let placer = Placer::new(context, &record).ok()?;
    Some(placer.earliest(&placer.search().ok()?, latest, &|_| true)?.window.start)
}

fn dimensions(request: &Request) -> [Dimension; 6] {
    let gpus = request.resources.gpus.clone().unwrap_or_default();
    let kind = gpus.kind.map(|kind| format!("{kind}:")).unwrap_or_default();
    [
        Dimension {
            flag: "--time ".into(),
            asked: Some(request.limit.millis().div_ceil(60_000)),
            set: |request, minutes| request.limit = Span::from_secs(minutes * 60),
        },
        Dimension {
            flag: format!("--gpus {kind}"),
            asked: gpus.total.map(u64::from),
            set: |request, count| {
                request.resources_mut().gpus.iter_mut().for_each(|gpus| gpus.total = Some(count as u32))
            },
        },
        Dimension {
            flag: format!("--gpus-per-node {kind}"),
            asked: gpus.per_node.map(u64::from),
            set: |request, count| {
                request.resources_mut().gpus.iter_mut().for_each(|gpus| gpus.per_node = Some(count as u32))
            },
        },
        Dimension {
            flag: format!("--gpus-per-task {kind}"),
            asked: gpus.per_task.map(u64::from),
            set: |request, count| {
                request.resources_mut().gpus.iter_mut().for_each(|gpus| gpus.per_task = Some(count as u32))
            },
        },
        Dimension {
            flag: "--nodes ".into(),
            asked: request.resources.nodes.map(|range| range.min.into()),
            set: |request, count| {
                request.resources_mut().nodes = Some(NodeRange { min: count as u32, max: count as u32 })
            },
        },
        Dimension {
            flag: "--ntasks ".into(),
            asked: request.resources.tasks.map(u64::from),
            set: |request, count| request.resources_mut().tasks = Some(count as u32),
        },
    ]
}
