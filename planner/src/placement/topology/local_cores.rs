//! Orders a node's cores by how near they are to a set of GPUs.

use berth_ledger::{BitSet, NodeSpec};

/// The cores that are near any of these GPUs.
pub(crate) fn near_any(node: &NodeSpec, gpus: &BitSet) -> BitSet {
    let mut near = BitSet::default();
    gpus.iter().for_each(|slot| near.union_with(&node.gpus[slot as usize].near_cores));
    near
}

/// How many of the cores near a GPU are its own, when they are divided among all the GPUs that they are near.
pub(crate) fn own_part(node: &NodeSpec, slot: u32) -> u32 {
    let near = &node.gpus[slot as usize].near_cores;
    let gpus_sharing = node.gpus.iter().filter(|gpu| gpu.near_cores == *near).count();
    near.len().div_ceil(gpus_sharing as u32)
}

/// All of the free cores, best first. The GPUs take turns to get their own part of the cores near them, and the rest
/// follow.
pub(crate) fn cores_near(node: &NodeSpec, gpus: &BitSet, free: &BitSet) -> Vec<u32> {
    let own = |slot: u32| (&node.gpus[slot as usize].near_cores, own_part(node, slot));
    then_the_rest(node, gpus, in_turn(gpus.iter().map(own).collect(), free), free)
}

/// As [`cores_near`], but GPUs that are near the same cores count as one, and may take all of those.
pub(crate) fn cores_evenly_near(node: &NodeSpec, gpus: &BitSet, free: &BitSet) -> Vec<u32> {
    let mut groups = Vec::from_iter(gpus.iter().map(|slot| (&node.gpus[slot as usize].near_cores, u32::MAX)));
    groups.sort_by_key(|&(near, _)| (near.iter().next(), near));
    groups.dedup();
    then_the_rest(node, gpus, in_turn(groups, free), free)
}

/// Takes a core from each group in turn, up to the group's limit. The last group goes first, so it gets any odd core.
fn in_turn(groups: Vec<(&BitSet, u32)>, free: &BitSet) -> Vec<u32> {
    let mut groups: Vec<_> = groups.into_iter().rev().map(|(cores, limit)| (cores.iter(), limit)).collect();
    let (mut order, mut taken) = (Vec::new(), BitSet::default());
    while !groups.is_empty() {
        groups.retain_mut(|(cores, limit)| {
            let Some(core) = cores.find(|&core| free.contains(core) && !taken.contains(core)) else { return false };
            order.push(core);
            taken.insert(core);
            *limit -= 1;
            *limit > 0
        });
    }
    order
}

/// Appends the other free cores to `first`. Those on the GPUs' sockets come first, and of those, the ones near no GPU.
fn then_the_rest(node: &NodeSpec, gpus: &BitSet, first: Vec<u32>, free: &BitSet) -> Vec<u32> {
    let mut rest = free.clone();
    rest.subtract(&first.iter().copied().collect());
    let (ours, claimed) = (near_any(node, gpus), near_any(node, &BitSet::first_n(node.gpus.len() as u32)));
    let sockets: BitSet = ours.iter().map(|core| node.topology.socket_of(core)).collect();
    let mut order = Vec::from_iter(rest.iter());
    order.sort_by_key(|&core| {
        (!sockets.contains(node.topology.socket_of(core)), claimed.contains(core), !ours.contains(core))
    });
    [first, order].concat()
}
