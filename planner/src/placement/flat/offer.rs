//! What one node, with given devices free, can take of a request.

use berth_ledger::{AllocationUnit, BitSet, Devices, NodeSpec, TaskCapacity};

use super::demand::{Counts, Demand, Load};
use super::device_set::CoreAffinity;

#[derive(Clone, Debug, Default)]
pub(crate) struct Capacity {
    /// The most of each count.
    pub most: Load,
    /// Where the choice of GPUs limits the cores: each count of GPUs that works, with the most tasks that go with it.
    /// Empty where every load up to `most` works.
    pub options: Vec<Load>,
}

pub(crate) struct Offer<'a> {
    pub demand: &'a Demand<'a>,
    pub node: &'a NodeSpec,
    /// The cores that tasks may use, and the GPUs of the right type.
    pub free: Devices,
    pub free_gpus_of_any_type: BitSet,
    pub affinity: Option<CoreAffinity>,
    pub capacity: Capacity,
}

impl<'a> Offer<'a> {
    /// `None` if the node can take no part. `free` holds only devices that are in service.
    pub fn new(demand: &'a Demand<'a>, node: &'a NodeSpec, free: Devices) -> Option<Self> {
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
        // Untied, the cores are the same whatever the GPUs.
        let untied = match self.affinity {
            None => Some(self.seats(&self.affordable(&BitSet::default(), &self.free.cores)?)),
            Some(_) => None,
        };
        let tasks_with = |gpus: u32| match &untied {
            _ if gpus > self.free.gpus.len() => 0,
            Some(seats) => self.tasks_in(seats, gpus, self.gpu_share(gpus)),
            None => self.largest_device_set(gpus).map_or(0, |room| room.tasks),
        };
        let (total, least) = (self.demand.total(), self.demand.least());
        // The load with as many tasks as go with it, if it fits at all.
        let widened = |load: Load| {
            let counts = self.demand.counts(self.node, load);
            let tasks = self.gpu_counts(counts).map(tasks_with).max().filter(|&tasks| tasks >= counts.tasks)?;
            Some(Load { tasks: tasks.min(total.tasks), gpus: load.gpus })
        };
        if total.gpus > 0 {
            let counts = 1..=total.gpus.min(self.free.gpus.len());
            let mut options: Vec<_> = counts.filter_map(|gpus| widened(Load { gpus, ..least })).collect();
            let most = Load { tasks: options.iter().map(|load| load.tasks).max()?, gpus: options.last()?.gpus };
            options.retain(|_| self.affinity.is_some());
            return Some(Capacity { most, options });
        }
        let most = match self.demand.gpus(|gpus| gpus.per_task) {
            Some(_) if total.tasks > 0 => (1..=total.tasks)
                .map(|tasks| Load { tasks, gpus: 0 })
                .take_while(|&load| widened(load).is_some())
                .last(),
            _ => widened(least),
        };
        Some(Capacity { most: most?, options: Vec::new() })
    }

    /// The counts of GPUs that would serve, fewest first. There are several only with GPUs per socket.
    pub fn gpu_counts(&self, least: Counts) -> impl Iterator<Item = u32> + use<> {
        match self.demand.gpus(|gpus| gpus.per_socket) {
            Some(each) => (least.gpus..=self.free.gpus.len()).step_by(each as usize),
            None => (least.gpus..=least.gpus).step_by(1),
        }
    }

    pub fn seats(&self, cores: &BitSet) -> TaskCapacity<'a> {
        TaskCapacity::new(self.demand.resources, &self.node.topology, cores)
    }

    /// The cores that come with this many of the node's GPUs.
    pub fn gpu_share(&self, gpus: u32) -> u32 {
        if !self.demand.gets_gpu_share() || self.demand.takes_whole_nodes() {
            return 0;
        }
        (self.node.bookable_cores().len() * gpus).checked_div(self.node.gpus.len() as u32).unwrap_or(0)
    }

    /// Whether the memory that goes with these cores is free.
    pub fn affords(&self, cores: &BitSet) -> bool {
        let cpus = if self.demand.counts_exact_cpus() { 0 } else { self.seats(cores).cpus() };
        self.demand.memory_for(self.node, cores.len(), cpus, 0) <= self.free.memory_mib
    }

    /// The most tasks that fit in `seats` along with `gpus` GPUs, or 0 if those lack their CPUs, cores or memory.
    pub fn tasks_in(&self, seats: &TaskCapacity, gpus: u32, gpu_share: u32) -> u32 {
        let resources = self.demand.resources;
        let serves = |tasks: u32| {
            let cpus = resources.cpus_for(tasks, gpus);
            cpus <= seats.cpus() && self.demand.memory_for(self.node, 0, cpus, gpus) <= self.free.memory_mib
        };
        if seats.cores() < gpu_share || !serves(1) {
            return 0;
        }
        let most = seats.tasks().min(resources.tasks_per_node.unwrap_or(u32::MAX));
        (1..=most).rev().find(|&tasks| serves(tasks)).unwrap_or(0)
    }
}

/// Whether these GPUs of the right types are enough for the least part of the request.
pub(crate) fn has_gpus(demand: &Demand, node: &NodeSpec, gpus: &BitSet) -> bool {
    let mut mix = demand.resources.gpus.iter().flat_map(|asked| &asked.mix);
    gpus.len() >= demand.counts(node, demand.least()).gpus
        && mix.all(|(kind, &count)| {
            gpus.iter().filter(|&slot| node.gpus[slot as usize].kind == *kind).count() >= count as usize
        })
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
    let spoilt: BitSet = in_use.iter().map(|core| node.topology.socket_of(core)).collect();
    Some(free.iter().filter(|&core| !spoilt.contains(node.topology.socket_of(core))).collect())
}
