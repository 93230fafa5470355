//! Picks the best connected set among a node's free GPUs.

use std::cmp::Reverse;

use berth_ledger::{BitSet, Devices, Gpu, HeldGpu, NodeSpec};

use super::combinations::combinations;
use super::link_weights::LinkWeights;
use super::local_cores::{near_any, own_part};

/// Bounds the pairs of GPUs weighed in one search. It is enough to try every set on a node of up to 16 GPUs.
const MAX_PAIRS: usize = 1 << 21;

/// A GPU as a share records it.
pub(crate) fn held_gpu(gpu: &Gpu) -> HeldGpu {
    HeldGpu { uuid: gpu.uuid.clone(), kind: gpu.kind.clone(), index: gpu.index }
}

/// The best `count` of the free GPUs that `accepts` lets through, for a job that will take `cores` of the free cores.
///
/// The best set is the most closely linked. Ties go to the set with enough free cores near it, then to the one that
/// leaves the other free GPUs best linked, then to the one with the most free cores near it, and last to the lowest.
pub(crate) fn best_connected(
    node: &NodeSpec,
    free: &Devices,
    count: u32,
    cores: u32,
    accepts: impl Fn(&BitSet) -> bool,
) -> Option<BitSet> {
    if count == 0 || count >= free.gpus.len() {
        let only = BitSet::from_iter(free.gpus.iter().take(count as usize));
        return (only.len() == count && accepts(&only)).then_some(only);
    }
    let weights = LinkWeights::among(node, &free.gpus);
    // Counting more near cores than its GPUs' own part would draw a job to GPUs whose neighbours are all idle.
    let cores_per_gpu = free.gpus.iter().map(|slot| own_part(node, slot)).max().unwrap_or(0);
    let useful_cores = cores.min(cores_per_gpu * count);
    let tie_breaks = |set: &BitSet| {
        let near = |slot: u32| &node.gpus[slot as usize].near_cores;
        let without_near_cores =
            set.iter().filter(|&slot| !near(slot).is_empty() && near(slot).is_disjoint(&free.cores));
        let near_and_free = near_any(node, set).intersection(&free.cores).len();
        let links_broken = weights.between(set, &free.gpus);
        (Reverse(without_near_cores.count()), near_and_free.min(useful_cores), Reverse(links_broken), near_and_free)
    };
    let mut best = None;
    for set in candidates(&weights, &free.gpus, count) {
        let links = weights.between(&set, &set);
        if best.as_ref().is_some_and(|((best_links, _), _)| links < *best_links) {
            continue;
        }
        let rank = (links, tie_breaks(&set));
        if best.as_ref().is_none_or(|(best_rank, _)| rank > *best_rank) && accepts(&set) {
            best = Some((rank, set));
        }
    }
    best.map(|(_, set)| set)
}

/// Every set that is not equivalent to an earlier one. If those are too many, it is the first of them, and some more
/// that are grown greedily.
fn candidates(weights: &LinkWeights, free: &BitSet, count: u32) -> Vec<BitSet> {
    let groups = weights.interchangeable_groups();
    let max_sets = MAX_PAIRS / (count as usize).pow(2);
    let mut sets: Vec<BitSet> = combinations(&groups, count).take(max_sets).collect();
    if sets.len() == max_sets {
        sets.extend(groups.iter().map(|group| weights.grow(group[0], free, count)));
    }
    sets
}
