//! Audits G2: each placement has all that its request asked for.
//!
//! It works from the fields of a request and calls none of its methods, so that it does not repeat a bug in the
//! arithmetic of `model::completeness`. It looks only for what is missing, and accepts a booking that has too much.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Violation;
use crate::base::{NodeName, Span};
use crate::model::allocation::AllocationRecord;
use crate::model::fleet::{Fleet, kinds};
use crate::model::placement::{Placement, Share};
use crate::model::request::{Branch, Count, Distribution, Gpus, Kind, Memory, NestedRequest, Resources, TaskCount};

/// What a placement lacks of its request.
#[derive(Debug, thiserror::Error)]
pub(super) enum Shortfall {
    #[error("it holds {held} {what}, and asked for {asked}")]
    TooFew { what: String, asked: u64, held: u64 },
    #[error("on {node} {cause}")]
    OnNode { node: NodeName, cause: Box<Self> },
    #[error("it is an array, and holds devices itself")]
    ArrayWithDevices,
    #[error("its window gives it {length}, and it asked for {asked}")]
    ShortWindow { length: Span, asked: Span },
    #[error("it names a node or a GPU twice")]
    RepeatedDevice,
    #[error("it is on {0}, which it ruled out")]
    UnwantedNode(NodeName),
    #[error("it lacks {0}, which it asked for")]
    MissingNode(NodeName),
}

type Finding = Result<(), Shortfall>;

fn at_least(what: &str, asked: impl Into<u64>, held: u64) -> Finding {
    let asked = asked.into();
    if held < asked { Err(Shortfall::TooFew { what: what.into(), asked, held }) } else { Ok(()) }
}

fn total(placement: &Placement, amount: impl Fn(&Share) -> u64) -> u64 {
    placement.shares.iter().map(amount).fold(0, u64::saturating_add)
}

pub(super) fn check_complete(allocation: &AllocationRecord, fleet: &Fleet) -> Finding {
    let Some(placement) = allocation.placement() else { return Ok(()) };
    let (kind, request) = (&allocation.submission.kind, &allocation.submission.request);
    if request.options.array.is_some() {
        return Err(Shortfall::ArrayWithDevices);
    }
    // A reservation's margin lies inside its limit.
    let is_job = matches!(kind, Kind::StreamedJob | Kind::BatchJob(_));
    let length = (if is_job { placement.window.end - placement.margin } else { placement.window.end })
        .since(placement.window.start);
    if length < request.limit && !request.options.preemptible && request.options.within.is_none() {
        return Err(Shortfall::ShortWindow { length, asked: request.limit });
    }
    check_names(placement, &request.resources)?;
    if *kind == Kind::Maintenance {
        return Ok(());
    }
    for share in &placement.shares {
        let flat = || if request.resources.nested.is_none() { check_share(share, &request.resources) } else { Ok(()) };
        let finding = at_least("cores", 1_u32, share.cores.len().into()).and_then(|()| flat());
        finding.map_err(|cause| Shortfall::OnNode { node: share.node.clone(), cause: cause.into() })?;
    }
    match &request.resources.nested {
        // Past versions of the graph are not kept, so pools are known only for live allocations.
        Some(nested) => check_nested(placement, nested, |kind| allocation.is_live() && fleet.graph().can_claim(kind)),
        None => check_totals(placement, &request.resources),
    }
}

/// A node or a GPU that is named twice would be counted twice.
fn check_names(placement: &Placement, resources: &Resources) -> Finding {
    let nodes = BTreeSet::from_iter(placement.shares.iter().map(|share| &share.node));
    let gpus = BTreeSet::from_iter(placement.shares.iter().flat_map(|share| &share.gpus).map(|gpu| &gpu.uuid));
    if nodes.len() < placement.shares.len() || (gpus.len() as u64) < total(placement, |share| share.gpus.len() as u64) {
        return Err(Shortfall::RepeatedDevice);
    }
    at_least("nodes", resources.nodes.map_or(1, |range| range.min), nodes.len() as u64)?;
    let named = &resources.named_nodes;
    let is_choice = match resources.nested {
        Some(_) => !named.is_empty(),
        None => resources.nodes.is_some_and(|range| (range.max as usize) < named.len()),
    };
    let is_ruled_out =
        |node: &&&NodeName| resources.excluded_nodes.contains(node) || is_choice && !named.contains(node);
    if let Some(node) = nodes.iter().find(is_ruled_out) {
        return Err(Shortfall::UnwantedNode(NodeName::clone(node)));
    }
    match named.iter().take_while(|_| !is_choice).find(|node| !nodes.contains(node)) {
        Some(node) => Err(Shortfall::MissingNode(node)),
        None => Ok(()),
    }
}

fn matching_gpus(share: &Share, asked: &Gpus) -> u64 {
    let of_its_type = share.gpus.iter().filter(|gpu| asked.kind.as_ref().is_none_or(|kind| *kind == gpu.kind));
    of_its_type.filter(|gpu| asked.mix.is_empty() || asked.mix.contains_key(&gpu.kind)).count() as u64
}

fn check_totals(placement: &Placement, resources: &Resources) -> Finding {
    let listed = if let Distribution::Arbitrary(list) = &resources.layout.distribution { list.len() } else { 0 };
    let tasks = u64::from(resources.tasks.unwrap_or(0)).max(listed as u64);
    at_least("tasks", tasks, total(placement, |share| share.tasks.into()))?;
    let Some(gpus) = &resources.gpus else { return Ok(()) };
    at_least("GPUs", gpus.total.unwrap_or(0), total(placement, |share| matching_gpus(share, gpus)))
}

fn check_share(share: &Share, resources: &Resources) -> Finding {
    let (tasks, layout, or_zero) =
        (u64::from(share.tasks), &resources.layout, |it: Option<u32>| it.map_or(0, u64::from));
    // `tasks_per_node` is only a maximum if the total number of tasks is given, or follows from the GPU counts.
    let implies_tasks = resources.gpus.as_ref().is_some_and(|gpus| gpus.total.is_some() && gpus.per_task.is_some());
    let is_exact =
        resources.tasks.is_none() && !implies_tasks && !matches!(layout.distribution, Distribution::Arbitrary(_));
    at_least("tasks", resources.tasks_per_node.filter(|_| is_exact).unwrap_or(1), tasks)?;

    let mut gpus_in_use = 0;
    if let Some(asked) = &resources.gpus {
        let held = matching_gpus(share, asked);
        let needs = [
            or_zero(asked.per_node),
            or_zero(asked.per_task) * tasks,
            or_zero(asked.per_socket) * or_zero(layout.sockets_per_node),
            tasks.checked_div(or_zero(layout.tasks_per_gpu)).unwrap_or(0),
        ];
        let needed = needs.into_iter().fold(1, u64::max);
        at_least("GPUs", needed, held)?;
        for (kind, &count) in &asked.mix {
            let of_kind = share.gpus.iter().filter(|gpu| gpu.kind == *kind).count();
            at_least(&format!("GPUs of type {kind}"), count, of_kind as u64)?;
        }
        // The extra GPUs that come with a whole node need no CPUs or memory of their own.
        gpus_in_use = if resources.exclusive { needed } else { held };
    }
    let for_tasks = u64::from(resources.cpus_per_task.unwrap_or(1)) * if layout.overcommit { 1 } else { tasks };
    let cpus = for_tasks.max(or_zero(resources.cpus_per_gpu).saturating_mul(gpus_in_use));
    at_least("CPUs", cpus, share.cpus.into())?;
    let memory_mib = match resources.memory {
        Some(Memory::PerNode(mib)) => mib,
        Some(Memory::PerCpu(mib)) => mib.saturating_mul(cpus),
        Some(Memory::PerGpu(mib)) => mib.saturating_mul(gpus_in_use),
        Some(Memory::WholeNode) | None => 0,
    };
    at_least("MiB of memory", memory_mib, share.memory_mib)
}

/// Adds up, by type, the leaves that are in a slot or asked for exclusively.
fn add_leaves<'a>(branches: &'a [Branch], times: u64, is_held: bool, asked: &mut BTreeMap<&'a str, u64>) {
    for branch in branches {
        let (kind, min) = match &branch.count {
            Count::Series { min, .. } => (branch.kind.as_str(), *min),
            Count::OneOf(runs) => (branch.kind.as_str(), runs.iter().map(|run| run.0).min().unwrap_or(0)),
        };
        let is_held = is_held || kind == kinds::SLOT || branch.exclusive == Some(true);
        if is_held && branch.with.is_empty() {
            let sum = asked.entry(kind).or_default();
            *sum = sum.saturating_add(times.saturating_mul(min));
        }
        add_leaves(&branch.with, times.saturating_mul(min), is_held, asked);
    }
}

fn check_nested(placement: &Placement, nested: &NestedRequest, is_pool: impl Fn(&str) -> bool) -> Finding {
    let mut asked = BTreeMap::new();
    add_leaves(&nested.branches, 1, false, &mut asked);
    for (kind, asked) in asked {
        let claims = placement.claims.pools.iter().chain(&placement.claims.groups);
        let claimed = claims.filter(|claim| claim.kind.as_str() == kind).map(|claim| claim.amount);
        match (kind, claimed.fold(0, u64::saturating_add)) {
            (kinds::CORE, _) => at_least("cores", asked, total(placement, |share| share.cores.len().into()))?,
            (kinds::GPU, _) => at_least("GPUs", asked, total(placement, |share| share.gpus.len() as u64))?,
            // Memory's unit depends on the graph, and a group may be shared without a claim.
            (kinds::MEMORY | kinds::CLUSTER | kinds::RACK, _) => {}
            (_, claimed) if claimed > 0 || is_pool(kind) => at_least(&format!("of {kind}"), asked, claimed)?,
            _ => {}
        }
    }
    for (command, spec) in (0..).zip(&nested.tasks) {
        let (TaskCount::Total(asked) | TaskCount::PerSlot(asked) | TaskCount::PerResource(_, asked)) = spec.count;
        let groups = placement.shares.iter().flat_map(|share| &share.task_groups);
        at_least("tasks", asked, groups.filter(|it| it.command == command).map(|it| u64::from(it.tasks)).sum())?;
    }
    Ok(())
}

pub(super) fn check_completeness(allocation: &AllocationRecord, fleet: &Fleet) -> Option<Violation> {
    let detail = check_complete(allocation, fleet).err()?.to_string();
    Some(Violation { guarantee: "G2", allocations: vec![allocation.id], detail })
}
