//! Refuses counts that are out of range, or that no fleet could meet together.

use super::{Distribution, Gpus, InvalidResources, Memory, NodeRange, Resources};
use crate::names::{NameLengthError, check_lengths};
use crate::{InvalidRequest, NodeSpec};

impl Resources {
    /// For admission: refuses what is past a limit, and what no fleet could satisfy.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, most| (1..=most).contains(&count))?;
        self.check_names().map_err(InvalidResources::from)?;
        Ok(self.check_consistent()?)
    }

    /// What holds for ever: other code divides by these counts, and steps through them.
    pub(crate) fn check_structure(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, _| count > 0)?;
        if let Some(nested) = &self.nested {
            nested.check_structure().map_err(InvalidResources::from)?;
        }
        Ok(())
    }

    fn check_names(&self) -> Result<(), NameLengthError> {
        check_lengths("partitions", &self.partitions)?;
        check_lengths("features", self.features.iter().chain(self.feature_choices.iter().flatten()))?;
        check_lengths("named_nodes", &self.named_nodes)?;
        check_lengths("excluded_nodes", &self.excluded_nodes)?;
        check_lengths("gpus.type", self.gpus.iter().flat_map(|gpus| gpus.kind.iter().chain(gpus.mix.keys())))
    }

    /// `allows` is given each count, and today's limit on it.
    fn check_counts(&self, allows: fn(u64, u64) -> bool) -> Result<(), InvalidRequest> {
        let node_cpus = NodeSpec::MAX_CORES * NodeSpec::MAX_THREADS_PER_CORE;
        let gpus = self.gpus.clone().unwrap_or_default();
        let length = |length: usize| (length > 0).then(|| u32::try_from(length).unwrap_or(u32::MAX));
        let (plane, listed) = match &self.layout.distribution {
            Distribution::Plane(size) => (Some(*size), None),
            Distribution::Arbitrary(list) => (None, length(list.len())),
            Distribution::Block | Distribution::Cyclic => (None, None),
        };
        let (layout, choices) = (&self.layout, &self.feature_choices);
        let counts = [
            ("the number of nodes", self.nodes.map(|range| range.min), Self::MAX_NODES),
            ("the number of nodes", self.nodes.map(|range| range.max), Self::MAX_NODES),
            ("the number of tasks", self.tasks, Self::MAX_TASKS),
            ("tasks per node", self.tasks_per_node, node_cpus),
            ("CPUs per task", self.cpus_per_task, node_cpus),
            ("CPUs per GPU", self.cpus_per_gpu, node_cpus),
            ("the number of GPUs", gpus.total, Self::MAX_GPUS),
            ("GPUs per node", gpus.per_node, NodeSpec::MAX_GPUS),
            ("GPUs per task", gpus.per_task, NodeSpec::MAX_GPUS),
            ("GPUs per socket", gpus.per_socket, NodeSpec::MAX_GPUS),
            ("GPUs of one type", gpus.mix.values().copied().min(), NodeSpec::MAX_GPUS),
            ("tasks per socket", layout.tasks_per_socket, node_cpus),
            ("tasks per core", layout.tasks_per_core, node_cpus),
            ("tasks per GPU", layout.tasks_per_gpu, node_cpus),
            ("sockets per node", layout.sockets_per_node, NodeSpec::MAX_CORES),
            ("cores per socket", layout.cores_per_socket, NodeSpec::MAX_CORES),
            ("threads per core", layout.threads_per_core, NodeSpec::MAX_THREADS_PER_CORE),
            ("the number of specialized cores", layout.core_spec.filter(|&count| count > 0), NodeSpec::MAX_CORES),
            ("the size of a plane", plane, Self::MAX_TASKS),
            ("the length of an arbitrary distribution", listed, Self::MAX_NODES),
            ("the number of choices of features", length(choices.len()), Self::MAX_FEATURE_CHOICES),
            ("the number of features", choices.iter().filter_map(|all| length(all.len())).max(), NodeSpec::MAX_LABELS),
            ("the number of partitions", length(self.partitions.len()), NodeSpec::MAX_LABELS),
            ("the number of features", length(self.features.len()), NodeSpec::MAX_LABELS),
            ("the number of named nodes", length(self.named_nodes.len()), Self::MAX_NODES),
            ("the number of excluded nodes", length(self.excluded_nodes.len()), Self::MAX_NODES),
        ];
        let memory = match self.memory {
            Some(Memory::PerNode(mib) | Memory::PerCpu(mib) | Memory::PerGpu(mib)) => Some(mib),
            Some(Memory::WholeNode) | None => None,
        };
        let counts = counts.into_iter().map(|(what, count, most)| (what, count.map(u64::from), u64::from(most)));
        for (what, count, most) in counts.chain([("memory in MiB", memory, NodeSpec::MAX_MEMORY_MIB)]) {
            if let Some(found) = count.filter(|&count| !allows(count, most)) {
                return Err(InvalidRequest::Count { what, found, most });
            }
        }
        match self.nodes {
            Some(NodeRange { min, max }) if min > max => Err(InvalidRequest::BackwardsRange { min, max }),
            _ => Ok(()),
        }
    }

    /// Refuses fields that contradict each other.
    fn check_consistent(&self) -> Result<(), InvalidResources> {
        if let Some(node) = self.named_nodes.intersection(&self.excluded_nodes).next() {
            return Err(InvalidResources::NamedAndExcluded(node.clone()));
        }
        if let Some(nested) = &self.nested {
            self.check_no_flat_counts()?;
            return Ok(nested.validate()?);
        }
        self.check_per_gpu_fields()?;
        if self.layout.core_spec.is_some() && !self.exclusive {
            return Err(InvalidResources::CoreSpecNotExclusive);
        }
        if let Some(gpus) = &self.gpus {
            self.check_gpu_fields(gpus)?;
            self.check_gpu_arithmetic(gpus)?;
        }
        self.check_distribution()?;
        self.node_range().map(drop)
    }

    /// Checks the fields that give an amount for each GPU.
    fn check_per_gpu_fields(&self) -> Result<(), InvalidResources> {
        if self.cpus_per_task.is_some() && self.cpus_per_gpu.is_some() {
            return Err(InvalidResources::CpusPerTaskAndPerGpu);
        }
        let counts_per_gpu = self.cpus_per_gpu.is_some()
            || self.layout.tasks_per_gpu.is_some()
            || matches!(self.memory, Some(Memory::PerGpu(_)));
        if counts_per_gpu && self.gpus.is_none() {
            return Err(InvalidResources::PerGpuWithoutGpus);
        }
        Ok(())
    }

    /// Checks that the ways in which GPUs are counted may be combined.
    fn check_gpu_fields(&self, gpus: &Gpus) -> Result<(), InvalidResources> {
        let has_other_count = gpus.total.or(gpus.per_node).or(gpus.per_task).is_some();
        match gpus.per_socket {
            None if !has_other_count => return Err(InvalidResources::NoGpuCount),
            Some(_) if has_other_count => return Err(InvalidResources::GpusPerSocketNotAlone),
            Some(_) if self.layout.sockets_per_node.is_none() => {
                return Err(InvalidResources::GpusPerSocketWithoutSockets);
            }
            _ => {}
        }
        if self.layout.tasks_per_gpu.is_some() && gpus.per_socket.or(gpus.per_task).or(self.tasks_per_node).is_some() {
            return Err(InvalidResources::TasksPerGpuNotAlone);
        }
        let mixed: u64 = gpus.mix.values().map(|&count| u64::from(count)).sum();
        if mixed > 0 && (gpus.kind.is_some() || gpus.per_node.map(u64::from) != Some(mixed)) {
            return Err(InvalidResources::WrongGpuMix);
        }
        Ok(())
    }

    /// Checks that the counts of GPUs agree with each other and with the number of tasks.
    fn check_gpu_arithmetic(&self, asked: &Gpus) -> Result<(), InvalidResources> {
        for (gpus, each, what) in [
            (asked.total, asked.per_node, "node"),
            (asked.total, asked.per_task, "task"),
            (asked.per_node, asked.per_task, "task"),
        ] {
            if let (Some(gpus), Some(each)) = (gpus, each)
                && !gpus.is_multiple_of(each)
            {
                return Err(InvalidResources::GpusNotDivisible { gpus, each, what });
            }
        }
        let (Some(gpus), Some(tasks)) = (asked.total, self.task_count()) else { return Ok(()) };
        match (asked.per_task, self.layout.tasks_per_gpu) {
            _ if tasks > Self::MAX_TASKS => Err(InvalidResources::TooManyImpliedTasks { max: Self::MAX_TASKS }),
            _ if self.tasks_with(gpus) == Some(tasks) => Ok(()),
            (Some(each), _) => Err(InvalidResources::GpusPerTaskMismatch { tasks, each, gpus }),
            (None, Some(each)) => Err(InvalidResources::TasksPerGpuMismatch { gpus, each, tasks }),
            (None, None) => Ok(()),
        }
    }

    fn check_distribution(&self) -> Result<(), InvalidResources> {
        match &self.layout.distribution {
            Distribution::Block | Distribution::Cyclic => Ok(()),
            Distribution::Plane(size) => self.check_planes(*size),
            Distribution::Arbitrary(list) => self.check_arbitrary(list.len()),
        }
    }

    /// There must be at least one plane for each node.
    fn check_planes(&self, size: u32) -> Result<(), InvalidResources> {
        let Some(NodeRange { min: nodes, .. }) = self.nodes else { return Ok(()) };
        let tasks = self.task_count().or(self.tasks_on_each_node().map(|each| each.saturating_mul(nodes)));
        match tasks {
            Some(tasks) if tasks.div_ceil(size) < nodes => Err(InvalidResources::TooFewPlanes { tasks, size, nodes }),
            _ => Ok(()),
        }
    }

    /// `listed` is the length of the distribution's list, which has one node for each task.
    fn check_arbitrary(&self, listed: usize) -> Result<(), InvalidResources> {
        if self.nodes.is_some() || self.layout.tasks_per_gpu.is_some() {
            return Err(InvalidResources::ArbitraryWithCounts);
        }
        let tasks_by_node = self.layout.distribution.listed_tasks();
        if !tasks_by_node.keys().copied().eq(&self.named_nodes) {
            return Err(InvalidResources::ArbitraryWithOtherNodes);
        }
        if let Some(tasks) = self.tasks.filter(|&tasks| tasks as usize != listed) {
            return Err(InvalidResources::ArbitraryLength { tasks, listed });
        }
        for (node, tasks) in tasks_by_node {
            let differs_from_exact = self.tasks_on_each_node().is_some_and(|each| tasks != each);
            if differs_from_exact || self.tasks_per_node.is_some_and(|max| tasks > max) {
                return Err(InvalidResources::ArbitraryTasksOnNode { node: node.clone(), tasks });
            }
        }
        Ok(())
    }

    /// Beside a nested request, only `exclusive` and the fields that narrow the choice of nodes may be set.
    fn check_no_flat_counts(&self) -> Result<(), InvalidResources> {
        let Self { exclusive, partitions, features, feature_choices, named_nodes, excluded_nodes, nested, .. } =
            self.clone();
        let allowed = Self {
            exclusive,
            partitions,
            features,
            feature_choices,
            named_nodes,
            excluded_nodes,
            nested,
            ..Self::default()
        };
        if *self == allowed { Ok(()) } else { Err(InvalidResources::CountsWithNested) }
    }
}
