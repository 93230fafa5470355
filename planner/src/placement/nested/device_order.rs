//! Orders a node's devices for the tight policy, so that each slot in turn gets GPUs that are well connected, and the
//! cores near them.

use berth_ledger::work::{self, Work};
use berth_ledger::{BitSet, Branch, Devices, NodeSpec, UseMode, kinds};

use crate::placement::topology::{best_connected, cores_near};

/// The GPUs and cores that a request puts together in one slot.
#[derive(Clone, Copy)]
pub(super) struct SlotShape {
    gpus: u32,
    cores: u32,
    /// The most such slots that one node is asked for.
    slots: u32,
}

impl SlotShape {
    /// Reads it from the first branch that holds GPUs. `times` is how often `branches` are repeated on one node.
    pub fn of(branches: &[Branch], above: UseMode, times: u64) -> Option<Self> {
        let held = |kind: &str| {
            let is_held = |branch: &Branch| branch.use_mode(above) != UseMode::PassThrough;
            let branch = branches.iter().find(|branch| branch.kind.as_str() == kind && is_held(branch))?;
            Some(saturating_u32(branch.count.min_value()))
        };
        if let Some(gpus) = held(kinds::GPU) {
            return Some(Self { gpus, cores: held(kinds::CORE).unwrap_or(0), slots: saturating_u32(times) });
        }
        branches.iter().find_map(|branch| {
            let times =
                if kinds::is_node(branch.kind.as_str()) { 1 } else { times.saturating_mul(branch.count.max_value()) };
            Self::of(&branch.with, branch.use_mode(above), times)
        })
    }
}

pub(super) fn saturating_u32(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// Returns all of the node's cores, and all of its GPU slots, in the order in which they are offered.
pub(super) fn order(node: &NodeSpec, free: &Devices, slot_shape: Option<SlotShape>) -> (Vec<u32>, Vec<u32>) {
    let (mut cores, mut gpus, mut left) = (Vec::new(), Vec::new(), free.clone());
    if let Some(each) = slot_shape {
        let slots = each.slots.min(free.gpus.len() / each.gpus).min(free.cores.len() / each.cores.max(1));
        work::count(Work::Change, slots as usize);
        // The best set for all the slots is chosen first, and then cut into slots.
        let for_all_slots = match slots {
            0 => None,
            _ => best_connected(node, free, slots * each.gpus, slots * each.cores, |_| true),
        };
        left.gpus = for_all_slots.unwrap_or_default();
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

/// Appends the indices below `count` that `first` lacks.
fn then_the_rest(mut first: Vec<u32>, count: usize) -> Vec<u32> {
    let taken = BitSet::from_iter(first.iter().copied());
    first.extend((0..count as u32).filter(|&index| !taken.contains(index)));
    first
}
