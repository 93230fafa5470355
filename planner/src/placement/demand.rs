//! What one node, with given devices free, can take of a request.

use berth_ledger::{BitSet, DefaultMemory, Devices, GpuType, Gpus, Memory, NodeSpec, Policy, Resources, Unit};

/// The counts that a request spreads over its nodes. `gpus` counts only GPUs that no other count fixes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub tasks: u32,
    pub gpus: u32,
}

impl Load {
    pub fn covers(self, other: Self) -> bool {
        self.tasks >= other.tasks && self.gpus >= other.gpus
    }
}

/// What a node has too little of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lack {
    Gpus,
    Cpus,
    Memory,
}

/// The part of a node that a request may use. Any pick from it stays within the free memory.
pub(super) struct Offer {
    pub devices: Devices,
    /// Those of `devices.gpus` that have the right type.
    pub suitable_gpus: BitSet,
    pub capacity: Load,
}

#[derive(Clone)]
pub(super) struct Demand<'a> {
    pub resources: &'a Resources,
    pub policy: &'a Policy,
    pub gpu_kind: Option<GpuType>,
}

impl Demand<'_> {
    /// Whether each GPU brings its share of the node's cores. Memory per CPU counts as naming CPUs: it would be
    /// multiplied by a number that the user never gave.
    pub fn gets_gpu_share(&self) -> bool {
        let Resources { gpus, cpus_per_task, cpus_per_gpu, memory, .. } = self.resources;
        let names_cpus = cpus_per_task.or(*cpus_per_gpu).is_some() || matches!(memory, Some(Memory::PerCpu(_)));
        self.policy.gpu_share && gpus.is_some() && !names_cpus
    }

    pub fn takes_whole_nodes(&self) -> bool {
        self.resources.exclusive || self.policy.unit == Unit::Node
    }

    /// What must be spread over the nodes. A count that is the same on every node is not part of it.
    pub fn total(&self) -> Load {
        let tasks = self.resources.task_count().filter(|_| self.resources.tasks_on_each_node().is_none());
        let gpus = match self.resources.gpus {
            Some(Gpus { total: Some(total), per_node: None, per_task: None, .. }) => total,
            _ => 0,
        };
        Load { tasks: tasks.unwrap_or(0), gpus }
    }

    /// The least that any node of the allocation takes.
    pub fn least(&self) -> Load {
        Load { tasks: self.resources.tasks_on_each_node().unwrap_or(1), gpus: self.total().gpus.min(1) }
    }

    pub fn gpus_for(&self, load: Load) -> u32 {
        let Some(gpus) = &self.resources.gpus else { return 0 };
        gpus.per_node.or(gpus.per_task.map(|each| each.saturating_mul(load.tasks))).unwrap_or(load.gpus)
    }

    pub fn cpus_for(&self, load: Load) -> u32 {
        let for_tasks = load.tasks.saturating_mul(self.resources.cpus_per_task.unwrap_or(1));
        for_tasks.max(self.gpus_for(load).saturating_mul(self.resources.cpus_per_gpu.unwrap_or(0)))
    }

    /// The cores that come with this many of the node's GPUs.
    pub fn gpu_share(&self, node: &NodeSpec, gpus: u32) -> u32 {
        match self.gets_gpu_share() {
            true => (node.bookable_cores().len() * gpus).checked_div(node.gpus.len() as u32).unwrap_or(0),
            false => 0,
        }
    }

    /// `cpus` is what the share reports, and `gpus` what was asked for.
    pub fn memory_for(&self, node: &NodeSpec, cores: u32, cpus: u32, gpus: u32) -> u64 {
        match (self.resources.memory, self.policy.default_memory) {
            (Some(Memory::PerNode(mib)), _) => mib,
            (Some(Memory::PerCpu(mib)), _) => mib * u64::from(cpus),
            (Some(Memory::PerGpu(mib)), _) => mib * u64::from(gpus),
            (Some(Memory::WholeNode), _) | (None, DefaultMemory::Node) => node.memory_mib,
            (None, DefaultMemory::Share) => node.memory_mib * u64::from(cores) / u64::from(node.bookable_cores().len()),
        }
    }

    /// `free` holds only devices that are in service.
    pub fn offer(&self, node: &NodeSpec, mut free: Devices) -> Result<Offer, Lack> {
        let suits = |&slot: &u32| self.gpu_kind.as_ref().is_none_or(|kind| node.gpus[slot as usize].kind == *kind);
        let suitable_gpus: BitSet = free.gpus.iter().filter(suits).collect();
        let least = self.least();
        if suitable_gpus.len() < self.gpus_for(least) {
            return Err(Lack::Gpus);
        }
        self.keep_whole_units(node, &mut free.cores);
        self.capacity(node, &free.cores, u32::MAX, suitable_gpus.len()).ok_or(Lack::Cpus)?;
        let (cpu_cap, gpu_cap) = self.fit_memory(node, &mut free).ok_or(Lack::Memory)?;
        let capacity =
            self.capacity(node, &free.cores, cpu_cap, gpu_cap.min(suitable_gpus.len())).ok_or(Lack::Memory)?;
        Ok(Offer { devices: free, suitable_gpus, capacity })
    }

    /// Drops cores of sockets, or nodes, that are handed out whole and are partly in use.
    fn keep_whole_units(&self, node: &NodeSpec, cores: &mut BitSet) {
        let mut in_use = node.bookable_cores();
        in_use.subtract(cores);
        if self.takes_whole_nodes() && !in_use.is_empty() {
            *cores = BitSet::default();
        } else if self.policy.unit == Unit::Socket {
            let socket = |core: u32| node.topology.cores[core as usize].socket;
            let spoilt: BitSet = in_use.iter().map(socket).collect();
            *cores = cores.iter().filter(|&core| !spoilt.contains(socket(core))).collect();
        }
    }

    /// Trims `free` to the cores whose memory is free too. Returns the most CPUs and GPUs that memory allows.
    fn fit_memory(&self, node: &NodeSpec, free: &mut Devices) -> Option<(u32, u32)> {
        let affordable = |mib: u64| u32::try_from(free.memory_mib / mib).unwrap_or(u32::MAX);
        match self.resources.memory {
            Some(Memory::PerGpu(mib)) => return Some((u32::MAX, affordable(mib))),
            // These charge for the CPUs asked for, or no more than there is, so no core need be dropped.
            Some(Memory::PerCpu(mib)) if self.takes_whole_nodes() || self.policy.unit == Unit::Cpu => {
                return Some((affordable(mib), u32::MAX));
            }
            _ => {}
        }
        let mut cores: Vec<u32> = free.cores.iter().collect();
        let mut cpus = node.topology.cpu_count(&free.cores);
        while self.memory_for(node, cores.len() as u32, cpus, 0) > free.memory_mib {
            cpus -= node.topology.cores[cores.pop()? as usize].cpus.len() as u32;
        }
        if cores.len() < free.cores.len() as usize {
            free.cores = cores.into_iter().collect();
            self.keep_whole_units(node, &mut free.cores);
        }
        Some((u32::MAX, u32::MAX))
    }

    /// The largest load within these limits, if that is at least the least.
    fn capacity(&self, node: &NodeSpec, cores: &BitSet, cpu_cap: u32, gpus: u32) -> Option<Load> {
        let resources = self.resources;
        let cpus = node.topology.cpu_count(cores).min(cpu_cap);
        let gpus = gpus.min(resources.cpus_per_gpu.map_or(u32::MAX, |each| cpus / each));
        let gpus = (1..=gpus).rev().find(|&gpus| self.gpu_share(node, gpus) <= cores.len()).unwrap_or(0);
        let per_task = resources.gpus.as_ref().and_then(|gpus| gpus.per_task);
        let ceilings = [resources.tasks_on_each_node(), resources.tasks_per_node, per_task.map(|each| gpus / each)];
        let tasks = ceilings.into_iter().flatten().fold(cpus / resources.cpus_per_task.unwrap_or(1), u32::min);
        let (capacity, least) = (Load { tasks, gpus: gpus.min(self.total().gpus) }, self.least());
        (capacity.covers(least) && gpus >= self.gpus_for(least)).then_some(capacity)
    }
}
