//! Checks stored allocations, ended ones too, against the guarantees.
//!
//! It reads the records alone and uses neither the calendar nor the rules of `apply`, so a fault in those shows here.

mod whole;

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    AllocationId, AllocationRecord, Claim, Fleet, GpuSwap, GpuUuid, Kind, NodeName, Phase, Placement, Promise,
    START_TOLERANCE, Share, Time, Window,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// `G1`, `G2` or `G4`.
    pub guarantee: &'static str,
    pub allocations: Vec<AllocationId>,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditReport {
    pub allocations: u64,
    pub gpu_windows: u64,
    /// Promises set aside for a recorded cause.
    pub exceptions: u64,
    pub violations: Vec<Violation>,
}

struct DeviceUse<'a> {
    id: AllocationId,
    share: &'a Share,
    window: Window,
    released: bool,
    /// Work inside a reservation is compared only with other work inside it.
    within: Option<AllocationId>,
    swaps: &'a [GpuSwap],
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

pub fn audit<'a>(fleet: &Fleet, allocations: impl IntoIterator<Item = &'a AllocationRecord>) -> AuditReport {
    let mut report = AuditReport::default();
    let (mut booked, mut used, mut placed) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for allocation in allocations {
        report.allocations += 1;
        report.exceptions += allocation.exceptions.len() as u64;
        report.violations.extend(check_completeness(allocation, fleet).into_iter().chain(check_promise(allocation)));
        let Some(placement) = allocation.placement() else { continue };
        let within = allocation.request().options.within;
        placed.entry(within).or_default().extend(allocation.is_live().then_some((allocation.id, &**placement)));
        for (at, share) in placement.shares.iter().enumerate() {
            report.gpu_windows += share.gpus.len() as u64;
            let released = allocation.run().and_then(|run| run.released.get(at).copied().flatten());
            let during = |window, swaps| DeviceUse {
                id: allocation.id,
                share,
                window,
                released: released.is_some(),
                within,
                swaps,
            };
            if released.is_none() {
                booked.push(during(placement.window, &[]));
            }
            // Maintenance starts on time, even beside a job that is slow to die.
            if let Some(run) = allocation.run().filter(|_| allocation.submission.kind != Kind::Maintenance) {
                let (start, end) = (run.recovered.unwrap_or(run.started), released.unwrap_or(Time::MAX));
                used.push(during(Window { start, end }, &run.swaps));
            }
        }
    }
    // Booked windows must be apart, and so must the times that devices were really held.
    for mut uses in [booked, used] {
        uses.sort_by_key(|using| (using.within, using.window, using.id));
        uses.retain(|using| using.window.start < using.window.end);
        for uses in uses.chunk_by(|one, other| one.within == other.within) {
            report.violations.extend(gpu_overlaps(uses).into_iter().chain(node_overlaps(fleet, uses)));
        }
        report.violations.extend(check_jobs_in_reservations(&uses));
    }
    let on_cluster: BTreeMap<_, _> = placed.get(&None).into_iter().flatten().copied().collect();
    for (within, placed) in &placed {
        let reservation = within.and_then(|id| on_cluster.get(&id).copied());
        report.violations.extend(pool_overlaps(fleet, reservation, placed));
        report.violations.extend(group_overlaps(fleet, placed));
    }
    report
}

fn check_completeness(allocation: &AllocationRecord, fleet: &Fleet) -> Option<Violation> {
    let detail = whole::check(allocation, fleet).err()?.to_string();
    Some(Violation { guarantee: "G2", allocations: vec![allocation.id], detail })
}

fn check_promise(allocation: &AllocationRecord) -> Option<Violation> {
    let promise = allocation.promise?;
    let promised = promise.start_by();
    let excused = matches!(promise, Promise::Fixed(_)) && !allocation.exceptions.is_empty();
    let detail = match (&allocation.phase, allocation.placement(), allocation.run()) {
        (Phase::Queued, ..) => format!("promised a start by {promised}, but not booked"),
        (_, Some(placement), _) if matches!(promise, Promise::Fixed(fixed) if fixed != placement.window) => {
            format!("its fixed window at {promised} moved to {}", placement.window)
        }
        (_, Some(placement), _) if placement.window.start > promised => {
            format!("promised a start by {promised}, but booked for {}", placement.window.start)
        }
        (.., Some(run)) if run.started > promised + START_TOLERANCE && !excused => {
            format!("promised a start by {promised}, but started at {} with no recorded cause", run.started)
        }
        _ => return None,
    };
    Some(Violation { guarantee: "G4", allocations: vec![allocation.id], detail })
}

/// A job's reservation may be older than the history, so only those that are there count.
fn check_jobs_in_reservations(uses: &[DeviceUse]) -> Vec<Violation> {
    let (outer, inner) = uses.split_at(uses.partition_point(|using| using.within.is_none()));
    let wanted: BTreeSet<_> = inner.iter().filter_map(|using| using.within).collect();
    let outer = outer.iter().filter(|using| wanted.contains(&using.id));
    let reservations: BTreeMap<_, _> = outer.map(|using| ((using.id, &using.share.node), using)).collect();
    let strays = inner.iter().filter_map(|job| {
        let outer = reservations.get(&(job.within?, &job.share.node))?;
        let covers = |window: Window| window.start <= job.window.start && job.window.end <= window.end;
        let held = outer.gpus();
        let is_inside = job.share.cores.is_subset(&outer.share.cores)
            && job.share.gpus.iter().all(|gpu| held.iter().any(|&(uuid, window)| *uuid == gpu.uuid && covers(window)))
            && covers(outer.window);
        let detail = format!("a job is outside its reservation on {}", job.share.node);
        (!is_inside).then(|| Violation { guarantee: "G1", allocations: vec![outer.id, job.id], detail })
    });
    strays.collect()
}

fn overlap_violation(device: String, holders: [AllocationId; 2], from: Time) -> Violation {
    Violation { guarantee: "G1", allocations: holders.into(), detail: format!("{device} is held twice from {from}") }
}

/// By UUID, whichever node names it.
fn gpu_overlaps(uses: &[DeviceUse]) -> Vec<Violation> {
    let with_holder = |using| DeviceUse::gpus(using).into_iter().map(|(gpu, window)| (window, using.id, gpu));
    let mut held = Vec::from_iter(uses.iter().flat_map(with_holder).filter(|(window, ..)| window.start < window.end));
    held.sort_by_key(|&(window, id, _)| (window, id));
    let (mut breaches, mut longest) = (Vec::new(), BTreeMap::new());
    for (window, id, gpu) in held {
        let earlier = longest.insert(gpu, (window.end, id));
        if let Some((end, holder)) = earlier.filter(|&(end, _)| end > window.start) {
            breaches.push(overlap_violation(format!("GPU {gpu}"), [holder, id], window.start));
            if end > window.end {
                longest.insert(gpu, (end, holder));
            }
        }
    }
    breaches
}

fn node_overlaps(fleet: &Fleet, uses: &[DeviceUse]) -> Vec<Violation> {
    let mut breaches = Vec::new();
    let mut present: BTreeMap<&NodeName, Vec<&DeviceUse>> = BTreeMap::new();
    for using in uses {
        let name = &using.share.node;
        let present = present.entry(name).or_default();
        present.retain(|earlier| earlier.window.end > using.window.start);
        for earlier in present.iter() {
            if let Some(core) = earlier.share.cores.first_common(&using.share.cores) {
                breaches.push(overlap_violation(
                    format!("core {core} of {name}"),
                    [earlier.id, using.id],
                    using.window.start,
                ));
            }
        }
        present.push(using);
        // The node's size in the past is not kept, so memory is checked only for what is still held.
        let held = || present.iter().filter(|using| !using.released);
        let total_mib: u64 = held().map(|using| using.share.memory_mib).sum();
        let size_mib = fleet.node(name.as_str()).map_or(0, |node| node.spec.bookable_memory_mib());
        if !using.released && total_mib > size_mib {
            let detail = format!("{name} has {size_mib} MiB, but {total_mib} are held from {}", using.window.start);
            breaches.push(Violation { guarantee: "G1", allocations: held().map(|using| using.id).collect(), detail });
        }
    }
    breaches
}

/// Like memory, pools are checked only for what is still held. Inside a reservation a pool is as large as its claim.
fn pool_overlaps(
    fleet: &Fleet,
    reservation: Option<&Placement>,
    placed: &[(AllocationId, &Placement)],
) -> Vec<Violation> {
    let mut by_pool: BTreeMap<_, Vec<(AllocationId, Window, &Claim)>> = BTreeMap::new();
    for &(id, placement) in placed {
        placement
            .claims
            .pools
            .iter()
            .for_each(|claim| by_pool.entry(&claim.path).or_default().push((id, placement.window, claim)));
    }
    let overbooked = |(path, claims): (&crate::VertexPath, Vec<(AllocationId, Window, &Claim)>)| {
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

fn group_overlaps(fleet: &Fleet, placed: &[(AllocationId, &Placement)]) -> Vec<Violation> {
    let mut breaches = Vec::new();
    for &(id, placement) in placed {
        for Claim { path: group, .. } in &placement.claims.groups {
            let is_inside = |other: &Placement| {
                let nodes = other.shares.iter().filter_map(|share| fleet.node(share.node.as_str()));
                let claimed = other.claims.pools.iter().chain(&other.claims.groups).map(|claim| claim.path.clone());
                nodes.map(|node| fleet.graph().group_of(&node.spec)).chain(claimed).any(|path| group.contains(&path))
            };
            let beside =
                placed.iter().filter(|(other, theirs)| *other != id && theirs.window.overlaps(placement.window));
            breaches.extend(beside.filter(|(_, theirs)| is_inside(theirs)).map(|&(other, _)| Violation {
                guarantee: "G1",
                allocations: vec![id, other],
                detail: format!("{group} is held whole, and in part by another"),
            }));
        }
    }
    breaches
}
