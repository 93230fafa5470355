//! Which of a node's GPUs go together, and which cores go with them.

mod choices;
mod closeness;
mod near;

use std::cmp::Reverse;

use berth_ledger::{BitSet, Devices, NodeSpec};
pub(crate) use choices::choices;
use closeness::Closeness;
pub(crate) use near::cores_near;
pub(crate) use near::{cores_evenly_near, near_any};

/// Bounds the pairs weighed in one search. It lets every set of up to 16 unlike GPUs be tried.
const MAX_PAIRS: usize = 1 << 21;

/// The best `count` of the free GPUs that `accepts` lets through, for a job that will take `cores` of the free cores.
///
/// Best is the most closely linked. Among equals it is the set with free cores near it, then the one that leaves the
/// other free GPUs best linked, then the one with the most free cores near it, and last the lowest.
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
    let closeness = Closeness::among(node, &free.gpus);
    // More near cores than its GPUs' own part would draw a job to GPUs whose neighbours are all idle.
    let own_part = free.gpus.iter().map(|slot| near::own_part(node, slot)).max().unwrap_or(0);
    let cores = cores.min(own_part * count);
    let merit = |set: &BitSet| {
        let near = |slot: u32| &node.gpus[slot as usize].near_cores;
        let stranded = set.iter().filter(|&slot| !near(slot).is_empty() && near(slot).is_disjoint(&free.cores));
        let near_and_free = near::near_any(node, set).intersection(&free.cores).len();
        let broken = closeness.between(set, &free.gpus);
        (Reverse(stranded.count()), near_and_free.min(cores), Reverse(broken), near_and_free)
    };
    let mut best = None;
    for set in candidates(&closeness, &free.gpus, count) {
        let within = closeness.between(&set, &set);
        if best.as_ref().is_some_and(|((known, _), _)| within < *known) {
            continue;
        }
        let rank = (within, merit(&set));
        if best.as_ref().is_none_or(|(known, _)| rank > *known) && accepts(&set) {
            best = Some((rank, set));
        }
    }
    best.map(|(_, set)| set)
}

/// Every set that differs in kind, or if there are too many, the first of them and some that are grown greedily.
fn candidates(closeness: &Closeness, free: &BitSet, count: u32) -> Vec<BitSet> {
    let twins = closeness.twins();
    let most = MAX_PAIRS / (count as usize).pow(2);
    let mut sets: Vec<BitSet> = choices(&twins, count).take(most).collect();
    if sets.len() == most {
        sets.extend(twins.iter().map(|group| closeness.grow(group[0], free, count)));
    }
    sets
}
