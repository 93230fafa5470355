//! The cores that can go with a set of GPUs, and how many tasks they hold.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_ledger::{BitSet, NodeSpec};

use super::cores::{by_socket, in_turn};
use super::demand::Demand;
use super::offer::Offer;
use crate::placement::topology::choices;

/// Bounds the sets of GPUs tried for one count. No node of 10 GPUs or fewer has more.
const MAX_SETS: usize = 256;

/// Some requests may use only cores that belong with their GPUs: those near them, or on their sockets.
pub(crate) struct CoreAffinity {
    /// By GPU slot.
    cores_by_gpu: Vec<BitSet>,
}

impl CoreAffinity {
    pub fn of(demand: &Demand, node: &NodeSpec) -> Option<Self> {
        let (by_socket, by_nearness) = (demand.gpus(|gpus| gpus.per_socket).is_some(), demand.binds_cores());
        let home = |slot: u32| {
            let (near, socket) = (&node.gpus[slot as usize].near_cores, node.gpu_socket(slot));
            let belongs = |&core: &u32| {
                (!by_socket || node.topology.socket_of(core) == socket)
                    && (!by_nearness || near.is_empty() || near.contains(core))
            };
            node.bookable_cores().iter().filter(belongs).collect()
        };
        (by_socket || by_nearness).then(|| Self { cores_by_gpu: (0..node.gpus.len() as u32).map(home).collect() })
    }

    /// A GPU's share of the node's cores is no more than its part of those that it may use.
    fn own_cores(&self, gpus: &BitSet) -> u32 {
        let part = |home: &BitSet| home.len() / self.cores_by_gpu.iter().filter(|other| *other == home).count() as u32;
        gpus.iter().map(|slot| part(&self.cores_by_gpu[slot as usize])).sum()
    }
}

pub(crate) struct DeviceSet {
    pub gpus: BitSet,
    /// The free cores that may go with them.
    pub reachable_cores: BitSet,
    /// As many of those as have their memory free.
    pub affordable_cores: BitSet,
    /// Must be taken, so that each tied GPU has a core.
    pub required_cores: BitSet,
    pub gpu_share: u32,
    pub tasks: u32,
}

impl Offer<'_> {
    /// `None` if the request cannot use these GPUs.
    pub fn device_set(&self, gpus: &BitSet) -> Option<DeviceSet> {
        if !self.is_divided_as_asked(gpus) {
            return None;
        }
        let (mut anchors, mut reach) = (BitSet::default(), self.free.cores.clone());
        let mut gpu_share = self.gpu_share(gpus.len());
        if let Some(ties) = &self.affinity {
            reach = BitSet::default();
            for home in gpus.iter().map(|slot| ties.cores_by_gpu[slot as usize].intersection(&self.free.cores)) {
                if anchors.is_disjoint(&home) {
                    anchors.insert(home.iter().next()?);
                }
                reach.union_with(&home);
            }
            gpu_share = gpu_share.min(ties.own_cores(gpus));
        }
        let affordable = self.affordable(&anchors, &reach)?;
        let tasks = self.tasks_in(&self.seats(&affordable), gpus.len(), gpu_share);
        Some(DeviceSet {
            gpus: gpus.clone(),
            reachable_cores: reach,
            affordable_cores: affordable,
            required_cores: anchors,
            gpu_share,
            tasks,
        })
    }

    /// Over types, and over sockets.
    fn is_divided_as_asked(&self, gpus: &BitSet) -> bool {
        let Some(asked) = &self.demand.resources.gpus else { return true };
        let count = |alike: &dyn Fn(u32) -> bool| gpus.iter().filter(|&slot| alike(slot)).count() as u32;
        let beside = |one: u32| count(&|other| self.node.gpu_socket(other) == self.node.gpu_socket(one));
        asked.mix.iter().all(|(kind, &each)| count(&|slot| self.node.gpus[slot as usize].kind == *kind) == each)
            && asked.per_socket.is_none_or(|each| gpus.iter().all(|slot| beside(slot) == each))
    }

    /// The set of `count` GPUs that goes with the most tasks.
    pub fn largest_device_set(&self, count: u32) -> Option<DeviceSet> {
        let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for slot in self.free.gpus.iter() {
            let home = self.affinity.as_ref().map(|ties| &ties.cores_by_gpu[slot as usize]);
            let cores = home.map_or(0, |home| home.intersection(&self.free.cores).len());
            let kind = &self.node.gpus[slot as usize].kind;
            let of_use = self.demand.gpus(|gpus| gpus.per_socket.or(gpus.mix.get(kind).copied())).unwrap_or(count);
            let group = groups.entry((Reverse(cores), home, kind)).or_default();
            group.extend((group.len() < of_use as usize).then_some(slot));
        }
        let groups = Vec::from_iter(groups.into_values());
        choices(&groups, count)
            .take(MAX_SETS)
            .filter_map(|gpus| self.device_set(&gpus))
            .min_by_key(|room| Reverse(room.tasks))
    }

    /// Memory can pay for fewer cores than are free. They are kept from every socket, as a limit on each needs.
    pub fn affordable(&self, anchors: &BitSet, reach: &BitSet) -> Option<BitSet> {
        if self.affords(reach) {
            return Some(reach.clone());
        }
        let others = in_turn(&by_socket(self.node, reach.iter())).into_iter().filter(|&core| !anchors.contains(core));
        let order: Vec<u32> = anchors.iter().chain(others).collect();
        let first = |count: usize| BitSet::from_iter(order[..count].iter().copied());
        let count = Vec::from_iter(1..=order.len()).partition_point(|&count| self.affords(&first(count)));
        (count >= anchors.len() as usize).then(|| first(count))
    }
}
