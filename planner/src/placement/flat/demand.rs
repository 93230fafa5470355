//! Works out which of a request's counts are spread over nodes, and what one node needs for its part of them.

use std::collections::BTreeMap;

use berth_ledger::{AllocationUnit, DefaultMemory, Gpu, GpuType, Gpus, Memory, NodeName, NodeSpec, Policy, Resources};

/// Some of the tasks and GPUs that a request spreads over its nodes. A count is 0 if it is not spread but derived, as
/// GPUs are under `--gpus-per-task`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub tasks: u32,
    pub gpus: u32,
}

impl Load {
    pub fn covers(self, other: Self) -> bool {
        self.tasks >= other.tasks && self.gpus >= other.gpus
    }
}

/// The tasks and GPUs on one node, including those that are derived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counts {
    pub tasks: u32,
    pub gpus: u32,
}

/// A flat request, read under the cluster's policy.
#[derive(Clone)]
pub(crate) struct Demand<'a> {
    pub resources: &'a Resources,
    pub policy: &'a Policy,
    pub gpu_kind: Option<GpuType>,
    /// The tasks of each node, where the distribution lists them.
    listed_tasks: BTreeMap<NodeName, u32>,
}

impl<'a> Demand<'a> {
    pub fn new(resources: &'a Resources, policy: &'a Policy) -> Self {
        let gpu_kind = resources.gpus.as_ref().and_then(|gpus| gpus.kind.clone());
        Self { resources, policy, gpu_kind, listed_tasks: resources.layout.distribution.listed_tasks() }
    }

    pub fn with_gpu_kind(&self, kind: GpuType) -> Self {
        Self { gpu_kind: Some(kind), ..self.clone() }
    }

    /// Reads one field of the request's GPUs, if it asks for any.
    pub fn gpus<T>(&self, field: impl FnOnce(&'a Gpus) -> Option<T>) -> Option<T> {
        self.resources.gpus.as_ref().and_then(field)
    }

    pub fn suits(&self, gpu: &Gpu) -> bool {
        self.resources.gpus.as_ref().is_some_and(|gpus| gpus.accepts_type(&gpu.kind))
            && self.gpu_kind.as_ref().is_none_or(|kind| gpu.kind == *kind)
    }

    /// Whether each GPU brings its share of the node's cores. Memory per CPU counts as naming CPUs: it would be
    /// multiplied by a number that the user never gave.
    pub fn gets_gpu_share(&self) -> bool {
        let Resources { gpus, memory, .. } = self.resources;
        let names_cpus = self.resources.names_cpu_count() || matches!(memory, Some(Memory::PerCpu(_)));
        self.policy.gpu_share && gpus.as_ref().is_some_and(|gpus| !gpus.bare) && !names_cpus
    }

    pub fn takes_whole_nodes(&self) -> bool {
        self.resources.exclusive || self.policy.unit == AllocationUnit::Node
    }

    /// Whether a share counts only the CPUs that were asked for, and not all the threads of its cores.
    pub fn counts_exact_cpus(&self) -> bool {
        self.policy.unit == AllocationUnit::Cpu && !self.takes_whole_nodes() && !self.gets_gpu_share()
    }

    /// Whether only cores near the GPUs may be used. That is moot for a job that takes whole nodes.
    pub fn binds_cores(&self) -> bool {
        self.resources.gpus.as_ref().is_some_and(|gpus| gpus.bind_cores) && !self.takes_whole_nodes()
    }

    /// What must be spread over the nodes.
    pub fn total(&self) -> Load {
        let resources = self.resources;
        let gpus = self.gpus(|gpus| gpus.total.filter(|_| gpus.per_node.or(gpus.per_task).is_none()));
        let tasks_are_derived = resources.tasks_on_each_node().or(resources.layout.tasks_per_gpu).is_some();
        let tasks = resources.task_count().filter(|_| !tasks_are_derived && self.listed_tasks.is_empty());
        Load { tasks: tasks.unwrap_or(0), gpus: gpus.unwrap_or(0) }
    }

    /// The smallest load that a node of the allocation can have.
    pub fn least(&self) -> Load {
        let total = self.total();
        Load { tasks: total.tasks.min(1), gpus: total.gpus.min(1) }
    }

    /// What a node runs for this load. Under `--gpus-per-socket` the GPUs are a minimum, because the tasks may need
    /// more sockets.
    pub fn counts(&self, node: &NodeSpec, load: Load) -> Counts {
        let layout = &self.resources.layout;
        let fixed = self.listed_tasks.get(&node.name).copied().or_else(|| self.resources.tasks_on_each_node());
        let by_gpus = layout.tasks_per_gpu.map(|each| each.saturating_mul(load.gpus));
        let tasks = fixed.or(by_gpus).unwrap_or(load.tasks);
        let gpus = self.gpus(|gpus| {
            let per_socket = gpus.per_socket.map(|each| each * layout.sockets_per_node.unwrap_or(1));
            let per_task = gpus.per_task.map(|each| each.saturating_mul(tasks));
            gpus.per_node.or(per_socket).or(per_task)
        });
        Counts { tasks, gpus: gpus.unwrap_or(load.gpus) }
    }

    pub fn cpus_for(&self, counts: Counts) -> u32 {
        self.resources.cpus_for(counts.tasks, counts.gpus)
    }

    /// `cpus` is what the share reports, and `gpus` what was asked for.
    pub fn memory_for(&self, node: &NodeSpec, cores: u32, cpus: u32, gpus: u32) -> u64 {
        match (self.resources.memory, self.policy.default_memory) {
            (Some(Memory::PerNode(mib)), _) => mib,
            (Some(Memory::PerCpu(mib)), _) => mib.saturating_mul(cpus.into()),
            (Some(Memory::PerGpu(mib)), _) => mib.saturating_mul(gpus.into()),
            (Some(Memory::WholeNode), _) | (None, DefaultMemory::Node) => node.memory_mib,
            (None, DefaultMemory::Share) => node.memory_share_mib(cores),
        }
    }
}
