//! Audits G1: no device, memory, pool or group was given to two allocations at once.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Violation;
use crate::base::{AllocationId, GpuUuid, NodeName, Time, VertexPath, Window};
use crate::model::fleet::Fleet;
use crate::model::placement::{Claim, Placement, Share};
use crate::model::run::GpuSwap;

/// One share of one allocation, for one window.
pub(super) struct DeviceUse<'a> {
    pub id: AllocationId,
    pub share: &'a Share,
    pub window: Window,
    pub released: bool,
    /// Work inside a reservation is compared only with other work inside it.
    pub within: Option<AllocationId>,
    pub swaps: &'a [GpuSwap],
}

impl<'a> DeviceUse<'a> {
    /// Each GPU that it has had, and when. A reservation may have swapped some for others.
    fn gpus(&self) -> Vec<(&'a GpuUuid, Window)> {
        let mut gpus = Vec::from_iter(self.share.gpus.iter().map(|gpu| (&gpu.uuid, self.window)));
        for swap in self.swaps.iter().rev().filter(|swap| swap.node == self.share.node) {
            let Some((_, later)) = gpus.iter_mut().rfind(|(gpu, _)| **gpu == swap.new) else { continue };
            later.start = swap.at.max(self.window.start);
            gpus.push((&swap.old, Window { end: swap.at.min(self.window.end), ..self.window }));
        }
        gpus
    }
}

/// Checks that each job inside a reservation stays within it. A reservation may have been pruned from the history, and
/// its jobs are then skipped.
pub(super) fn check_jobs_in_reservations(uses: &[DeviceUse]) -> Vec<Violation> {
    let (outer, inner) = uses.split_at(uses.partition_point(|usage| usage.within.is_none()));
    let wanted: BTreeSet<_> = inner.iter().filter_map(|usage| usage.within).collect();
    let outer = outer.iter().filter(|usage| wanted.contains(&usage.id));
    let reservations: BTreeMap<_, _> = outer.map(|usage| ((usage.id, &usage.share.node), usage)).collect();
    let violations = inner.iter().filter_map(|job| {
        let outer = reservations.get(&(job.within?, &job.share.node))?;
        let covers = |window: Window| window.start <= job.window.start && job.window.end <= window.end;
        let held = outer.gpus();
        let is_inside = job.share.cores.is_subset(&outer.share.cores)
            && job.share.gpus.iter().all(|gpu| held.iter().any(|&(uuid, window)| *uuid == gpu.uuid && covers(window)))
            && covers(outer.window);
        let detail = format!("a job is outside its reservation on {}", job.share.node);
        (!is_inside).then(|| Violation { guarantee: "G1", allocations: vec![outer.id, job.id], detail })
    });
    violations.collect()
}

fn overlap_violation(device: String, holders: [AllocationId; 2], from: Time) -> Violation {
    Violation { guarantee: "G1", allocations: holders.into(), detail: format!("{device} is held twice from {from}") }
}

/// GPUs are compared by UUID, so an overlap is found even if two different nodes list the GPU.
pub(super) fn gpu_overlaps(uses: &[DeviceUse]) -> Vec<Violation> {
    let mut held = Vec::new();
    for usage in uses {
        let gpus = usage.gpus().into_iter().filter(|(_, window)| window.start < window.end);
        held.extend(gpus.map(|(gpu, window)| (window, usage.id, gpu)));
    }
    held.sort_by_key(|&(window, id, _)| (window, id));

    let mut violations = Vec::new();
    // For each GPU, the latest end so far, and whose it is.
    let mut last_to_end = BTreeMap::new();
    for (window, id, gpu) in held {
        let (end, holder) = last_to_end.entry(gpu).or_insert((window.start, id));
        if *end > window.start {
            violations.push(overlap_violation(format!("GPU {gpu}"), [*holder, id], window.start));
        }
        if *end <= window.end {
            (*end, *holder) = (window.end, id);
        }
    }
    violations
}

pub(super) fn node_overlaps(fleet: &Fleet, uses: &[DeviceUse]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut present: BTreeMap<&NodeName, Vec<&DeviceUse>> = BTreeMap::new();
    for usage in uses {
        let name = &usage.share.node;
        let present = present.entry(name).or_default();
        present.retain(|earlier| earlier.window.end > usage.window.start);
        for earlier in present.iter() {
            if let Some(core) = earlier.share.cores.first_common(&usage.share.cores) {
                violations.push(overlap_violation(
                    format!("core {core} of {name}"),
                    [earlier.id, usage.id],
                    usage.window.start,
                ));
            }
        }
        present.push(usage);
        // The node's size in the past is not kept, so memory is checked only for what is still held.
        let held = || present.iter().filter(|usage| !usage.released);
        let total_mib: u64 = held().map(|usage| usage.share.memory_mib).sum();
        let size_mib = fleet.node(name.as_str()).map_or(0, |node| node.spec.bookable_memory_mib());
        if !usage.released && total_mib > size_mib {
            let detail = format!("{name} has {size_mib} MiB, but {total_mib} are held from {}", usage.window.start);
            violations.push(Violation { guarantee: "G1", allocations: held().map(|usage| usage.id).collect(), detail });
        }
    }
    violations
}

/// Like memory, pools are checked only for what is still held. Inside a reservation a pool is as large as its claim.
pub(super) fn pool_overlaps(
    fleet: &Fleet,
    reservation: Option<&Placement>,
    placed: &[(AllocationId, &Placement)],
) -> Vec<Violation> {
    let mut by_pool: BTreeMap<_, Vec<(AllocationId, Window, &Claim)>> = BTreeMap::new();
    for &(id, placement) in placed {
        for claim in &placement.claims.pools {
            by_pool.entry(&claim.path).or_default().push((id, placement.window, claim));
        }
    }
    let overbooked = |(path, claims): (&VertexPath, Vec<(AllocationId, Window, &Claim)>)| {
        let size = match reservation {
            Some(outer) => outer.claims.pools.iter().find(|claim| claim.path == *path).map_or(0, |claim| claim.amount),
            None => fleet.graph().at(path.as_str()).map_or(0, |pool| pool.vertex.size),
        };
        claims.iter().find_map(|(_, Window { start, .. }, _)| {
            let present: Vec<_> = claims.iter().filter(|(_, window, _)| window.contains(*start)).collect();
            let total: u64 = present.iter().map(|(.., claim)| claim.amount).sum();
            let not_alone = present.len() > 1 && present.iter().any(|(.., claim)| claim.exclusive);
            let detail = format!("{path} is booked past its size, or beside an exclusive claim, from {start}");
            let allocations = present.iter().map(|(id, ..)| *id).collect();
            (total > size || not_alone).then_some(Violation { guarantee: "G1", allocations, detail })
        })
    };
    by_pool.into_iter().filter_map(overbooked).collect()
}

pub(super) fn group_overlaps(fleet: &Fleet, placed: &[(AllocationId, &Placement)]) -> Vec<Violation> {
    let mut violations = Vec::new();
    for &(id, placement) in placed {
        for Claim { path: group, .. } in &placement.claims.groups {
            let is_inside = |other: &Placement| {
                let nodes = other.shares.iter().filter_map(|share| fleet.node(share.node.as_str()));
                let claimed = other.claims.pools.iter().chain(&other.claims.groups).map(|claim| claim.path.clone());
                nodes.map(|node| fleet.graph().group_of(&node.spec)).chain(claimed).any(|path| group.contains(&path))
            };
            let at_same_time =
                placed.iter().filter(|(other, theirs)| *other != id && theirs.window.overlaps(placement.window));
            violations.extend(at_same_time.filter(|(_, theirs)| is_inside(theirs)).map(|&(other, _)| Violation {
                guarantee: "G1",
                allocations: vec![id, other],
                detail: format!("{group} is held whole, and in part by another"),
            }));
        }
    }
    violations
}
