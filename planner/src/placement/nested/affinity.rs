//! Under the tight policy, the order in which a node offers its devices: slot after slot gets GPUs that are well
//! connected, and the cores near them.

use berth_ledger::{Branch, Devices, NodeSpec, UseMode, kinds};

use crate::placement::topology::{best_connected, cores_near};

/// How a request's GPUs go together.
#[derive(Clone, Copy)]
pub(super) struct SlotShape {
    /// Side by side in one slot.
    gpus: u32,
    cores: u32,
    /// The most such slots that one node is asked for.
    slots: u32,
}

impl SlotShape {
    /// Read from the first branch that holds GPUs. `times` is how many there are of what contains `branches`.
    pub fn of(branches: &[Branch], above: UseMode, times: u64) -> Option<Self> {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let held = |kind: &str| {
            let branch = branches
                .iter()
                .find(|branch| branch.kind.as_str() == kind && branch.use_mode(above) != UseMode::PassThrough);
            branch.map(|branch| narrow(branch.count.min_value()))
        };
        if let Some(gpus) = held(kinds::GPU) {
            return Some(Self { gpus, cores: held(kinds::CORE).unwrap_or(0), slots: narrow(times) });
        }
        branches.iter().find_map(|branch| {
            let times =
                if kinds::is_node(branch.kind.as_str()) { 1 } else { times.saturating_mul(branch.count.max_value()) };
            Self::of(&branch.with, branch.use_mode(above), times)
        })
    }
}

/// All of the node's cores, and all of its GPUs' slots.
pub(super) fn order(node: &NodeSpec, free: &Devices, slot_shape: Option<SlotShape>) -> (Vec<u32>, Vec<u32>) {
    let (mut cores, mut gpus, mut left) = (Vec::new(), Vec::new(), free.clone());
    if let Some(each) = slot_shape {
        let slots = each.slots.min(free.gpus.len() / each.gpus).min(free.cores.len() / each.cores.max(1));
        let all = (slots > 0).then(|| best_connected(node, free, slots * each.gpus, slots * each.cores, |_| true));
        left.gpus = all.flatten().unwrap_or_default();
        while !left.gpus.is_empty()
            && let Some(own) = best_connected(node, &left, each.gpus, each.cores, |_| true)
        {
            let near = cores_near(node, &own, &left.cores).into_iter().take(each.cores as usize).collect();
            left.cores.subtract(&near);
            left.gpus.subtract(&own);
            cores.extend(near.iter());
            gpus.extend(own.iter());
        }
    }
    (then_the_rest(cores, node.topology.cores.len()), then_the_rest(gpus, node.gpus.len()))
}

fn then_the_rest(mut first: Vec<u32>, count: usize) -> Vec<u32> {
    let taken = berth_ledger::BitSet::from_iter(first.iter().copied());
    first.extend((0..count as u32).filter(|&index| !taken.contains(index)));
    first
}
