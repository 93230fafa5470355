//! Weighs how closely two GPUs are linked, as a number that can be summed over a set.

use std::cmp::Reverse;

use berth_ledger::{BitSet, GpuLink, NodeSpec};

/// The weights of all pairs among some of a node's GPUs.
pub(crate) struct LinkWeights<'a> {
    node: &'a NodeSpec,
    slots: &'a BitSet,
    /// A square matrix, with a row for each of the node's GPUs.
    weights: Vec<u128>,
}

impl<'a> LinkWeights<'a> {
    pub fn among(node: &'a NodeSpec, slots: &'a BitSet) -> Self {
        let side = node.gpus.len();
        let mut weights = vec![0; side * side];
        for one in slots.iter() {
            for other in slots.iter().take_while(|&other| other < one) {
                let weight = weight(node, one, other);
                weights[one as usize * side + other as usize] = weight;
                weights[other as usize * side + one as usize] = weight;
            }
        }
        Self { node, slots, weights }
    }

    fn of(&self, one: u32, other: u32) -> u128 {
        self.weights[one as usize * self.node.gpus.len() + other as usize]
    }

    /// The sum of the weights from each GPU of one set to each of the other.
    pub fn between(&self, ours: &BitSet, theirs: &BitSet) -> u128 {
        ours.iter().map(|one| theirs.iter().map(|other| self.of(one, other)).sum::<u128>()).sum()
    }

    /// Groups of GPUs that nothing tells apart. Behind an NVSwitch, there is one for each NUMA node.
    pub fn interchangeable_groups(&self) -> Vec<Vec<u32>> {
        let alike = |one: u32, other: u32| {
            let (ours, theirs) = (&self.node.gpus[one as usize], &self.node.gpus[other as usize]);
            let mut thirds = self.slots.iter().filter(|&third| third != one && third != other);
            (&ours.kind, &ours.near_cores) == (&theirs.kind, &theirs.near_cores)
                && self.node.gpu_socket(one) == self.node.gpu_socket(other)
                && thirds.all(|third| self.of(one, third) == self.of(other, third))
        };
        let mut groups: Vec<Vec<u32>> = Vec::new();
        for slot in self.slots.iter() {
            match groups.iter_mut().find(|group| alike(group[0], slot)) {
                Some(group) => group.push(slot),
                None => groups.push(vec![slot]),
            }
        }
        groups
    }

    /// From `seed`, adds the closest GPU until there are `count`.
    pub fn grow(&self, seed: u32, free: &BitSet, count: u32) -> BitSet {
        let mut set = BitSet::from_iter([seed]);
        // Each GPU that is left, with its weight to the set so far. Among equals, the lowest slot wins.
        let others = free.iter().filter(|&slot| slot != seed);
        let mut left: Vec<_> = others.map(|slot| (self.of(seed, slot), Reverse(slot))).collect();
        while set.len() < count
            && let Some(&(_, Reverse(next))) = left.iter().max()
        {
            set.insert(next);
            left.retain(|&(_, Reverse(slot))| slot != next);
            for (weight, Reverse(slot)) in &mut left {
                *weight += self.of(next, *slot);
            }
        }
        set
    }
}

/// Packs five levels of closeness into one number, the most important in the highest bits.
fn weight(node: &NodeSpec, one: u32, other: u32) -> u128 {
    /// This is wide enough that no sum of lower levels can carry into a higher one.
    const BITS_PER_LEVEL: u32 = 25;
    let link = node.links.between(one, other);
    let (direct_links, pcie) = match link {
        GpuLink::NvLink(count) | GpuLink::Xgmi(count) => (count, 0),
        GpuLink::Switch => (0, 3),
        GpuLink::Switches => (0, 2),
        GpuLink::HostBridge => (0, 1),
        GpuLink::Numa | GpuLink::System => (0, 0),
    };
    let (ours, theirs) = (&node.gpus[one as usize].near_cores, &node.gpus[other as usize].near_cores);
    let known = !ours.is_empty() && !theirs.is_empty();
    let same_numa = pcie > 0 || link == GpuLink::Numa || known && ours == theirs;
    let same_socket = same_numa || known && node.gpu_socket(one) == node.gpu_socket(other);
    let levels = [link.is_direct().into(), direct_links, pcie, same_numa.into(), same_socket.into()];
    levels.into_iter().fold(0, |weight, level| weight << BITS_PER_LEVEL | u128::from(level))
}
