//! Works out how much of a request one node can take, given which of its devices are free.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_ledger::work::{self, Work};
use berth_ledger::{AllocationUnit, BitSet, Devices, GpuType, NodeSpec, TaskCapacity};

use super::demand::{Counts, Demand, Load};
use super::device_set::{CoreAffinity, DeviceSet};
use crate::placement::topology::{alternate_sockets, by_socket, combinations};

/// Bounds the sets of GPUs tried for one count. No node of 10 GPUs or fewer has more.
const MAX_SETS: usize = 256;

#[derive(Clone, Debug, Default)]
pub(super) struct Capacity {
    /// The most tasks, and the most GPUs, that the node can take.
    pub most: Load,
    /// If the choice of GPUs limits the cores, this lists each count of GPUs that works, with the most tasks that go
    /// with it. It is empty if every load up to `most` works.
    pub options: Vec<Load>,
}

/// One node's free devices, and how much of a request they can take.
pub(super) struct NodeOffer<'a> {
    pub demand: &'a Demand<'a>,
    pub node: &'a NodeSpec,
    /// The cores that tasks may use, and the GPUs of the right type.
    pub free: Devices,
    pub free_gpus_of_any_type: BitSet,
    pub affinity: Option<CoreAffinity>,
    pub capacity: Capacity,
}

impl<'a> NodeOffer<'a> {
    /// `None` if the node can take no part. `free` holds only devices that are in service.
    pub fn new(demand: &'a Demand<'a>, node: &'a NodeSpec, free: Devices) -> Option<Self> {
        work::count(Work::Node, 1);
        let gpus: BitSet = free.gpus.iter().filter(|&slot| demand.suits(&node.gpus[slot as usize])).collect();
        if !has_gpus(demand, node, &gpus) || demand.memory_for(node, 0, 0, 0) > free.memory_mib {
            return None;
        }
        let mut cores = whole_units(demand, node, free.cores)?;
        cores.subtract(&demand.resources.layout.specialized_cores(node));
        let mut offer = Self {
            demand,
            node,
            free: Devices { cores, gpus, memory_mib: free.memory_mib },
            free_gpus_of_any_type: free.gpus,
            affinity: CoreAffinity::of(demand, node),
            capacity: Capacity::default(),
        };
        if demand.resources.exclusive && !offer.affords(&offer.free.cores) {
            return None;
        }
        offer.capacity = offer.measure()?;
        Some(offer)
    }

    fn measure(&self) -> Option<Capacity> {
        // Without an affinity, the same cores go with any GPUs.
        let with_any_gpus = match self.affinity {
            None => Some(self.task_capacity(&self.affordable(&BitSet::default(), &self.free.cores)?)),
            Some(_) => None,
        };
        let tasks_with = |gpus: u32| match &with_any_gpus {
            _ if gpus > self.free.gpus.len() => 0,
            Some(task_capacity) => self.tasks_in(task_capacity, gpus, self.gpu_share(gpus)),
            None => self.largest_device_set(gpus).map_or(0, |devices| devices.tasks),
        };
        let (total, least) = (self.demand.total(), self.demand.least());
        // Raises a load's tasks to as many as go with its GPUs. `None` if the load does not fit at all.
        let with_most_tasks = |load: Load| {
            let counts = self.demand.counts(self.node, load);
            let tasks = self.gpu_counts(counts).map(tasks_with).max().filter(|&tasks| tasks >= counts.tasks)?;
            Some(Load { tasks: tasks.min(total.tasks), gpus: load.gpus })
        };
        if total.gpus > 0 {
            let counts = 1..=total.gpus.min(self.free.gpus.len());
            let mut options: Vec<_> = counts.filter_map(|gpus| with_most_tasks(Load { gpus, ..least })).collect();
            let most = Load { tasks: options.iter().map(|load| load.tasks).max()?, gpus: options.last()?.gpus };
            if self.affinity.is_none() {
                options.clear();
            }
            return Some(Capacity { most, options });
        }
        let most = match self.demand.gpus(|gpus| gpus.per_task) {
            // Each task brings GPUs, so tasks are added one at a time until they no longer fit.
            Some(_) if total.tasks > 0 => (1..=total.tasks)
                .map(|tasks| Load { tasks, gpus: 0 })
                .take_while(|&load| with_most_tasks(load).is_some())
                .last(),
            _ => with_most_tasks(least),
        };
        Some(Capacity { most: most?, options: Vec::new() })
    }

    /// The counts of GPUs to try, fewest first. Only `--gpus-per-socket` gives more than one.
    pub fn gpu_counts(&self, least: Counts) -> impl Iterator<Item = u32> + use<> {
        match self.demand.gpus(|gpus| gpus.per_socket) {
            Some(each) => (least.gpus..=self.free.gpus.len()).step_by(each as usize),
            None => (least.gpus..=least.gpus).step_by(1),
        }
    }

    pub fn task_capacity(&self, cores: &BitSet) -> TaskCapacity<'a> {
        TaskCapacity::new(self.demand.resources, &self.node.topology, cores)
    }

    /// How many cores come with this many of the node's GPUs.
    pub fn gpu_share(&self, gpus: u32) -> u32 {
        if !self.demand.gets_gpu_share() || self.demand.takes_whole_nodes() {
            return 0;
        }
        (self.node.bookable_cores().len() * gpus).checked_div(self.node.gpus.len() as u32).unwrap_or(0)
    }

    /// Whether the memory that goes with these cores is free.
    pub fn affords(&self, cores: &BitSet) -> bool {
        let cpus = if self.demand.counts_exact_cpus() { 0 } else { self.task_capacity(cores).cpus() };
        self.demand.memory_for(self.node, cores.len(), cpus, 0) <= self.free.memory_mib
    }

    /// The most tasks that fit in `task_capacity` along with `gpus` GPUs, or 0 if those lack their CPUs, cores or memory.
    pub fn tasks_in(&self, task_capacity: &TaskCapacity, gpus: u32, gpu_share: u32) -> u32 {
        let resources = self.demand.resources;
        let serves = |tasks: u32| {
            let cpus = resources.cpus_for(tasks, gpus);
            cpus <= task_capacity.cpus() && self.demand.memory_for(self.node, 0, cpus, gpus) <= self.free.memory_mib
        };
        if task_capacity.cores() < gpu_share || !serves(1) {
            return 0;
        }
        let most = task_capacity.tasks().min(resources.tasks_per_node.unwrap_or(u32::MAX));
        (1..=most).rev().find(|&tasks| serves(tasks)).unwrap_or(0)
    }
}

/// Choosing among the free GPUs.
impl NodeOffer<'_> {
    /// `None` if the request cannot use these GPUs.
    pub fn device_set(&self, gpus: &BitSet) -> Option<DeviceSet> {
        if !self.is_divided_as_asked(gpus) {
            return None;
        }
        let (mut required_cores, mut reachable_cores) = (BitSet::default(), self.free.cores.clone());
        let mut gpu_share = self.gpu_share(gpus.len());
        if let Some(affinity) = &self.affinity {
            reachable_cores = BitSet::default();
            for slot in gpus.iter() {
                let own_cores = affinity.cores_by_gpu[slot as usize].intersection(&self.free.cores);
                if required_cores.is_disjoint(&own_cores) {
                    required_cores.insert(own_cores.iter().next()?);
                }
                reachable_cores.union_with(&own_cores);
            }
            gpu_share = gpu_share.min(affinity.own_cores(gpus));
        }
        let affordable_cores = self.affordable(&required_cores, &reachable_cores)?;
        let tasks = self.tasks_in(&self.task_capacity(&affordable_cores), gpus.len(), gpu_share);
        Some(DeviceSet { gpus: gpus.clone(), reachable_cores, affordable_cores, required_cores, gpu_share, tasks })
    }

    /// Whether the GPUs are divided over types and over sockets as the request asks.
    fn is_divided_as_asked(&self, gpus: &BitSet) -> bool {
        let Some(asked) = &self.demand.resources.gpus else { return true };
        let count = |matches: &dyn Fn(u32) -> bool| gpus.iter().filter(|&slot| matches(slot)).count() as u32;
        let on_same_socket = |one: u32| count(&|other| self.node.gpu_socket(other) == self.node.gpu_socket(one));
        asked.mix.iter().all(|(kind, &each)| count(&|slot| self.node.gpus[slot as usize].kind == *kind) == each)
            && asked.per_socket.is_none_or(|each| gpus.iter().all(|slot| on_same_socket(slot) == each))
    }

    /// The set of `count` GPUs that goes with the most tasks.
    pub fn largest_device_set(&self, count: u32) -> Option<DeviceSet> {
        // GPUs of one type that may use the same cores are interchangeable. Those with the most free cores come first.
        let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for slot in self.free.gpus.iter() {
            let own_cores = self.affinity.as_ref().map(|affinity| &affinity.cores_by_gpu[slot as usize]);
            let cores = own_cores.map_or(0, |own_cores| own_cores.intersection(&self.free.cores).len());
            let kind = &self.node.gpus[slot as usize].kind;
            let max_useful = self.demand.gpus(|gpus| gpus.per_socket.or(gpus.mix.get(kind).copied())).unwrap_or(count);
            let group = groups.entry((Reverse(cores), own_cores, kind)).or_default();
            if group.len() < max_useful as usize {
                group.push(slot);
            }
        }
        let groups = Vec::from_iter(groups.into_values());
        combinations(&groups, count)
            .take(MAX_SETS)
            .filter_map(|gpus| self.device_set(&gpus))
            .min_by_key(|devices| Reverse(devices.tasks))
    }

    /// The free memory may be enough for only some of the cores. Those are taken from every socket in turn, in case the
    /// request limits its tasks on each.
    pub fn affordable(&self, required_cores: &BitSet, reachable_cores: &BitSet) -> Option<BitSet> {
        if self.affords(reachable_cores) {
            return Some(reachable_cores.clone());
        }
        let alternating = alternate_sockets(&by_socket(self.node, reachable_cores.iter()));
        let others = alternating.into_iter().filter(|&core| !required_cores.contains(core));
        let order: Vec<u32> = required_cores.iter().chain(others).collect();
        let first = |count: usize| BitSet::from_iter(order[..count].iter().copied());
        let count = Vec::from_iter(1..=order.len()).partition_point(|&count| self.affords(&first(count)));
        (count >= required_cores.len() as usize).then(|| first(count))
    }
}

/// Whether `gpus`, which are all of an accepted type, are enough for the smallest load that a node can have.
pub(super) fn has_gpus(demand: &Demand, node: &NodeSpec, gpus: &BitSet) -> bool {
    let count_of = |kind: &GpuType| gpus.iter().filter(|&slot| node.gpus[slot as usize].kind == *kind).count();
    let mut mix = demand.resources.gpus.iter().flat_map(|asked| &asked.mix);
    gpus.len() >= demand.counts(node, demand.least()).gpus && mix.all(|(kind, &count)| count_of(kind) >= count as usize)
}

/// Drops the cores of sockets, or nodes, that are handed out whole and are partly in use.
fn whole_units(demand: &Demand, node: &NodeSpec, free: BitSet) -> Option<BitSet> {
    let mut in_use = node.bookable_cores();
    in_use.subtract(&free);
    if demand.takes_whole_nodes() {
        return in_use.is_empty().then_some(free);
    }
    if demand.policy.unit != AllocationUnit::Socket {
        return Some(free);
    }
    let partly_used_sockets: BitSet = in_use.iter().map(|core| node.topology.socket_of(core)).collect();
    Some(free.iter().filter(|&core| !partly_used_sockets.contains(node.topology.socket_of(core))).collect())
}
