//! Refuses counts that are out of range, or that no fleet could meet together.

use super::{Distribution, Gpus, Memory, NodeRange, Resources};
use crate::names::check_lengths;
use crate::{InvalidRequest, NodeSpec};

impl Resources {
    /// For admission: refuses what is past a limit, and what no fleet could satisfy.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, most| (1..=most).contains(&count))?;
        match self.check_names().err().or_else(|| self.contradiction()) {
            Some(cause) => Err(InvalidRequest::Contradiction(cause)),
            None => Ok(()),
        }
    }

    /// What holds for ever: other code divides by these counts, and steps through them.
    pub(crate) fn check_structure(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, _| count > 0)?;
        self.nested.as_ref().map_or(Ok(()), |nested| nested.check_structure()).map_err(InvalidRequest::Contradiction)
    }

    fn check_names(&self) -> Result<(), String> {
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

    fn contradiction(&self) -> Option<String> {
        if let Some(node) = self.named_nodes.intersection(&self.excluded_nodes).next() {
            return Some(format!("node {node} is both named and excluded"));
        }
        if let Some(nested) = &self.nested {
            return self.counts_beside_nested().or_else(|| nested.validate().err());
        }
        if self.cpus_per_task.is_some() && self.cpus_per_gpu.is_some() {
            return Some("give CPUs per task or CPUs per GPU, not both".into());
        }
        let per_gpu =
            self.cpus_per_gpu.or(self.layout.tasks_per_gpu).is_some() || matches!(self.memory, Some(Memory::PerGpu(_)));
        if self.gpus.is_none() && per_gpu {
            return Some("tasks, CPUs or memory are given per GPU, but no GPU is asked for".into());
        }
        if self.layout.core_spec.is_some() && !self.exclusive {
            return Some("specialized cores need whole nodes".into());
        }
        let of_gpus =
            self.gpus.as_ref().and_then(|gpus| self.gpu_forms_clash(gpus).or_else(|| self.gpu_counts_clash(gpus)));
        of_gpus.or_else(|| self.distribution_clashes()).or_else(|| self.node_bounds().err())
    }

    fn gpu_forms_clash(&self, gpus: &Gpus) -> Option<String> {
        let counted = gpus.total.or(gpus.per_node).or(gpus.per_task).is_some();
        let mixed: u64 = gpus.mix.values().map(|&count| u64::from(count)).sum();
        let cause = match (gpus.per_socket, self.layout.tasks_per_gpu) {
            (None, _) if !counted => "GPUs are asked for without a count",
            (Some(_), _) if counted => "give GPUs per socket alone, with no other count of GPUs",
            (Some(_), _) if self.layout.sockets_per_node.is_none() => "GPUs per socket need the sockets per node",
            (per_socket, Some(_)) if per_socket.or(gpus.per_task).or(self.tasks_per_node).is_some() => {
                "tasks per GPU do not go with GPUs per task, GPUs per socket or tasks per node"
            }
            _ if mixed > 0 && (gpus.kind.is_some() || gpus.per_node.map(u64::from) != Some(mixed)) => {
                "GPUs of several types must add up to the GPUs per node, and go with no single type"
            }
            _ => return None,
        };
        Some(cause.to_owned())
    }

    fn gpu_counts_clash(&self, gpus: &Gpus) -> Option<String> {
        for (whole, part, what) in [
            (gpus.total, gpus.per_node, "node"),
            (gpus.total, gpus.per_task, "task"),
            (gpus.per_node, gpus.per_task, "task"),
        ] {
            if let (Some(whole), Some(part)) = (whole, part)
                && !whole.is_multiple_of(part)
            {
                return Some(format!("{whole} GPUs cannot be split into {part} per {what}"));
            }
        }
        let (total, tasks) = (gpus.total?, self.task_count()?);
        match (gpus.per_task, self.layout.tasks_per_gpu) {
            _ if tasks > Self::MAX_TASKS => Some(format!("the GPU counts make more than {} tasks", Self::MAX_TASKS)),
            _ if self.tasks_with(total) == Some(tasks) => None,
            (Some(each), _) => Some(format!("{tasks} tasks with {each} GPUs each do not make {total} GPUs")),
            (None, each) => Some(format!("{total} GPUs with {} tasks each do not make {tasks} tasks", each?)),
        }
    }

    fn distribution_clashes(&self) -> Option<String> {
        match &self.layout.distribution {
            Distribution::Block | Distribution::Cyclic => None,
            Distribution::Plane(size) => {
                let nodes = self.nodes?.min;
                let tasks = self.task_count().or(self.tasks_on_each_node().map(|each| each.saturating_mul(nodes)))?;
                (tasks.div_ceil(*size) < nodes)
                    .then(|| format!("{tasks} tasks in planes of {size} do not reach {nodes} nodes"))
            }
            Distribution::Arbitrary(list) => {
                let listed = self.layout.distribution.listed_tasks();
                let is_wrong = |&count: &u32| {
                    self.tasks_on_each_node().is_some_and(|each| count != each)
                        || self.tasks_per_node.is_some_and(|most| count > most)
                };
                if self.nodes.is_some() || self.layout.tasks_per_gpu.is_some() {
                    Some("an arbitrary distribution lists each task's node: give no node count or tasks per GPU".into())
                } else if !listed.keys().copied().eq(&self.named_nodes) {
                    Some("an arbitrary distribution must list the named nodes, and no others".into())
                } else if let Some(tasks) = self.tasks.filter(|&tasks| tasks as usize != list.len()) {
                    Some(format!(
                        "an arbitrary distribution of {tasks} tasks must list {tasks} nodes, not {}",
                        list.len()
                    ))
                } else {
                    let (node, count) = listed.into_iter().find(|(_, count)| is_wrong(count))?;
                    Some(format!("{node} is listed for {count} tasks, which the counts per node do not allow"))
                }
            }
        }
    }

    fn counts_beside_nested(&self) -> Option<String> {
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
        (*self != allowed)
            .then(|| "a nested request gives its own counts of nodes, tasks, CPUs, GPUs and memory".into())
    }
}
