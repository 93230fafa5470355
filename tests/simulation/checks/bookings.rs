//! G1 and G2, from the records alone.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationId, Kind, Memory, Share, Window};

use super::checker::Checker;
use super::violation::Violation;

/// A share that has not been released.
#[derive(Clone, Copy)]
struct Holding<'a> {
    id: AllocationId,
    share: &'a Share,
    window: Window,
    in_use: bool,
    within: Option<AllocationId>,
}

fn holdings(allocation: &Allocation) -> impl Iterator<Item = Holding<'_>> {
    let run = allocation.run();
    allocation.placement().into_iter().flat_map(move |placement| {
        let held = placement
            .shares
            .iter()
            .enumerate()
            .filter(move |(at, _)| run.is_none_or(|run| run.released.get(*at).is_none()));
        held.map(move |(_, share)| Holding {
            id: allocation.id,
            share,
            window: placement.window,
            in_use: run.is_some() && allocation.submission.kind != Kind::Maintenance,
            within: allocation.request().options.within,
        })
    })
}

impl Checker {
    /// Any new overlap involves the allocation that changed.
    pub(super) fn check_exclusive(&mut self, changed: &Allocation) {
        let overlap = holdings(changed).find_map(|ours| {
            let all = self.ledger.allocations_from(AllocationId(0)).flat_map(|allocation| holdings(allocation));
            let here: Vec<_> = all.filter(|theirs| theirs.share.node == ours.share.node).collect();
            let outer = here.iter().find(|outer| Some(outer.id) == ours.within);
            if ours.within.is_some() && !outer.is_some_and(|outer| lies_inside(ours, *outer)) {
                return Some("more than its reservation has".to_owned());
            }
            let on_node: Vec<_> = here.iter().copied().filter(|theirs| theirs.within == ours.within).collect();
            let whole_mib = self.hardware[self.node_number(&ours.share.node)].memory_mib;
            let size_mib = outer.map_or(whole_mib, |outer| outer.share.memory_mib);
            let shared = on_node.iter().find_map(|theirs| shared_device(ours, *theirs));
            shared.or_else(|| {
                (peak_memory_mib(&on_node) > size_mib).then(|| format!("the memory of {}", ours.share.node))
            })
        });
        if let Some(what) = overlap {
            self.violation(Violation::Overlap, format!("allocation {} overbooks {what}", changed.id));
        }
    }

    pub(super) fn check_complete(&mut self, allocation: &Allocation) {
        let is_work = allocation.submission.kind != Kind::Maintenance;
        let Some(placement) = allocation.placement().filter(|_| is_work) else { return };
        let (asked, shares) = (&allocation.request().resources, &placement.shares);
        let wanted = asked.gpus.clone().unwrap_or_default();
        let suitable = |share: &Share| {
            let real = self.hardware[self.node_number(&share.node)].gpus.iter();
            let named = real.filter(|gpu| share.gpus.iter().any(|held| held.uuid == gpu.uuid));
            named.filter(|gpu| wanted.kind.as_ref().is_none_or(|kind| *kind == gpu.kind)).count() as u32
        };
        let serves =
            |asked_for: Option<u32>, got| asked_for.is_none_or(|count| got == count || asked.exclusive && got > count);
        let nodes: BTreeSet<_> = shares.iter().map(|share| &share.node).collect();
        let needs = [
            ("nodes", nodes.len() == shares.len() && asked.nodes.is_none_or(|range| range.min as usize == nodes.len())),
            ("named nodes", asked.named_nodes.iter().all(|name| nodes.contains(&name))),
            ("GPUs", serves(wanted.total, shares.iter().map(suitable).sum())),
            ("GPUs per node", shares.iter().all(|share| serves(wanted.per_node, suitable(share)))),
            (
                "CPUs",
                shares.iter().all(|share| {
                    let real = self.hardware[self.node_number(&share.node)].topology.cpu_count(&share.cores);
                    share.tasks > 0 && real >= share.tasks * asked.cpus_per_task.unwrap_or(1)
                }),
            ),
            (
                "memory",
                shares
                    .iter()
                    .all(|share| !matches!(asked.memory, Some(Memory::PerNode(mib)) if share.memory_mib < mib)),
            ),
            (
                "time",
                placement.window.length() >= allocation.request().limit
                    || allocation.request().options.may_be_cut_short(),
            ),
        ];
        if let Some((what, _)) = needs.iter().find(|(_, is_met)| !is_met) {
            self.violation(
                Violation::Incomplete,
                format!("allocation {} does not have the {what} it asked for", allocation.id),
            );
        }
    }
}

fn lies_inside(job: Holding, outer: Holding) -> bool {
    (outer.window.start <= job.window.start && job.window.end <= outer.window.end)
        && (outer.in_use || !job.in_use)
        && job.share.cores.is_subset(&outer.share.cores)
        && job.share.gpus.iter().all(|gpu| outer.share.gpus.iter().any(|held| held.uuid == gpu.uuid))
}

fn shared_device(ours: Holding, theirs: Holding) -> Option<String> {
    let at_once = ours.window.start < theirs.window.end && theirs.window.start < ours.window.end;
    if ours.id == theirs.id || !(at_once || ours.in_use && theirs.in_use) {
        return None;
    }
    let gpu = ours.share.gpus.iter().find(|gpu| theirs.share.gpus.iter().any(|other| other.uuid == gpu.uuid));
    let core = || ours.share.cores.iter().find(|&core| theirs.share.cores.contains(core));
    let device = gpu.map(|gpu| gpu.uuid.to_string()).or_else(|| Some(format!("core {}", core()?)))?;
    Some(format!("{device} of {}, which allocation {} holds", ours.share.node, theirs.id))
}

/// The most that is booked for any instant, or in use now.
fn peak_memory_mib(holdings: &[Holding]) -> u64 {
    let total = |counts: &dyn Fn(&Holding) -> bool| -> u64 {
        holdings.iter().filter(|holding| counts(holding)).map(|holding| holding.share.memory_mib).sum()
    };
    let booked = |at: &Holding| total(&|other| (other.window.start..other.window.end).contains(&at.window.start));
    holdings.iter().map(booked).fold(total(&|holding| holding.in_use), u64::max)
}
