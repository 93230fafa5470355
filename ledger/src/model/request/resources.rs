//! The resources that a request asks for, the limits on each field, and the amounts that follow from them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::error::{InvalidRequest, InvalidResources};
use super::layout::{Distribution, TaskLayout};
use super::nested::{NestedRequest, UseMode};
use crate::base::{GpuType, Label, NameLengthError, NodeSet, check_lengths};
use crate::model::fleet::{NodeSpec, kinds};
use crate::model::policy::{AllocationUnit, MatchPolicy, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRange {
    pub min: u32,
    pub max: u32,
}

/// Amounts are in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
    WholeNode,
}

/// The GPUs to book. At least one count is set, and a booking must satisfy every count that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpus {
    pub kind: Option<GpuType>,
    pub total: Option<u32>,
    pub per_node: Option<u32>,
    pub per_task: Option<u32>,
    /// The number on each socket that the tasks use. It cannot be combined with another count.
    pub per_socket: Option<u32>,
    /// How `per_node` divides among several types, in place of `kind`.
    pub mix: BTreeMap<GpuType, u32>,
    /// Only cores near the GPUs are used, and each GPU gets at least one such core.
    pub bind_cores: bool,
    /// The GPUs do not bring a proportional share of the node's cores with them, whatever the policy says.
    pub bare: bool,
}

impl Gpus {
    pub fn accepts_type(&self, kind: &GpuType) -> bool {
        self.kind.as_ref().is_none_or(|asked| asked == kind) && (self.mix.is_empty() || self.mix.contains_key(kind))
    }
}

/// Slurm's counts, with Slurm's meanings. The planner chooses whatever is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub nodes: Option<NodeRange>,
    pub tasks: Option<u32>,
    /// The exact number if `tasks` is unset, and a maximum if it is set.
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub memory: Option<Memory>,
    pub gpus: Option<Gpus>,
    pub layout: TaskLayout,
    /// Whole nodes, with all of their GPUs.
    pub exclusive: bool,
    /// Only nodes in one of these partitions. Empty means any node.
    pub partitions: Vec<Label>,
    /// Only nodes that have all of these features.
    pub features: Vec<Label>,
    /// A node must also have all the features of one of these sets, unless there are no sets.
    pub feature_choices: Vec<Vec<Label>>,
    /// All of these nodes are used, and others are added if needed. If `nodes` allows fewer, the nodes are chosen from
    /// these instead.
    pub named_nodes: NodeSet,
    pub excluded_nodes: NodeSet,
    /// Replaces all the counts. `exclusive`, and the fields that narrow the choice of nodes, still apply.
    pub nested: Option<Arc<NestedRequest>>,
}

impl Resources {
    pub const MAX_NODES: u32 = 100_000;
    pub const MAX_TASKS: u32 = NestedRequest::MAX_TASKS;
    pub const MAX_GPUS: u32 = 1_000_000;
    pub const MAX_FEATURE_CHOICES: u32 = 64;

    /// The number of tasks, if the request fixes it regardless of the nodes that are used.
    pub fn task_count(&self) -> Option<u32> {
        let listed = match &self.layout.distribution {
            Distribution::Arbitrary(list) => Some(list.len() as u32),
            _ => None,
        };
        self.tasks.or(listed).or_else(|| self.tasks_with(self.gpus.as_ref()?.total?))
    }

    /// The number of tasks on every node, where the request fixes it.
    pub fn tasks_on_each_node(&self) -> Option<u32> {
        let implied = self.gpus.as_ref().and_then(|gpus| self.tasks_with(gpus.per_node?));
        implied.or(self.task_count().is_none().then(|| self.tasks_per_node.unwrap_or(1)))
    }

    /// The number of tasks that this many GPUs imply, if the request ties the two together.
    pub(super) fn tasks_with(&self, gpus: u32) -> Option<u32> {
        let per_task = self.gpus.as_ref().and_then(|gpus| gpus.per_task);
        per_task
            .and_then(|each| gpus.checked_div(each))
            .or(self.layout.tasks_per_gpu.map(|each| each.saturating_mul(gpus)))
    }

    /// The CPUs that a node needs for this many tasks and GPUs.
    pub fn cpus_for(&self, tasks: u32, gpus: u32) -> u32 {
        let tasks = if self.layout.overcommit { tasks.min(1) } else { tasks };
        tasks.saturating_mul(self.cpus_per_task.unwrap_or(1)).max(gpus.saturating_mul(self.cpus_per_gpu.unwrap_or(0)))
    }

    /// True if the request gives a number of CPUs, and so does not leave that to the policy.
    pub fn names_cpu_count(&self) -> bool {
        self.cpus_per_task.or(self.cpus_per_gpu).is_some()
    }

    /// The CPUs that the request asks for in all, if it gets this many tasks and GPUs.
    pub fn total_cpus(&self, tasks: u64, gpus: u64) -> u64 {
        match (self.cpus_per_task, self.cpus_per_gpu) {
            (Some(per_task), _) => tasks.saturating_mul(per_task.into()),
            (None, Some(per_gpu)) => gpus.saturating_mul(per_gpu.into()),
            (None, None) => tasks,
        }
    }

    /// The CPUs of each task, if `tasks` tasks share `gpus` GPUs. `None` if the request gives no number of CPUs.
    pub fn cpus_of_each_task(&self, tasks: u32, gpus: u32) -> Option<u32> {
        let share_of_gpus = |per_gpu: u32| (per_gpu.saturating_mul(gpus) / tasks.max(1)).max(1);
        self.cpus_per_task.or(self.cpus_per_gpu.map(share_of_gpus))
    }

    /// A task's own GPUs, as positions among those of its node's GPUs that have the right type. `None` if it sees all
    /// of them.
    pub fn gpus_of_task(&self, local_rank: u32) -> Option<Range<usize>> {
        let (first, count) = match (self.gpus.as_ref()?.per_task, self.layout.tasks_per_gpu) {
            (Some(each), _) => (local_rank * each, each),
            (None, tasks_per_gpu) => (local_rank / tasks_per_gpu?, 1),
        };
        Some(first as usize..(first + count) as usize)
    }

    /// True if the named nodes are a list to choose from, rather than all to be used.
    pub fn chooses_among_named(&self) -> bool {
        let max = if self.nested.is_some() { Some(0) } else { self.nodes.map(|range| range.max) };
        max.is_some_and(|max| self.named_nodes.len() > max as usize)
    }

    /// Whether a node has the partition, the features and the shape asked for.
    pub fn admits(&self, node: &NodeSpec) -> bool {
        self.admits_partitions(node) && self.admits_features(node) && self.layout.admits(node)
    }

    pub fn admits_partitions(&self, node: &NodeSpec) -> bool {
        self.partitions.is_empty() || self.partitions.iter().any(|partition| node.partitions.contains(partition))
    }

    pub fn admits_features(&self, node: &NodeSpec) -> bool {
        let has_all = |features: &Vec<Label>| features.iter().all(|feature| node.features.contains(feature));
        has_all(&self.features) && (self.feature_choices.is_empty() || self.feature_choices.iter().any(has_all))
    }

    /// True if a nested request gets every node that it touches whole, whatever its tree says.
    pub fn rounds_up_to_nodes(&self, policy: &Policy) -> bool {
        let match_policy = self.nested.as_ref().map(|nested| nested.match_policy.unwrap_or(policy.match_policy));
        self.exclusive
            || policy.unit == AllocationUnit::Node
            || matches!(match_policy, Some(MatchPolicy::FirstNodeX | MatchPolicy::LoNodeX | MatchPolicy::HiNodeX))
    }

    /// True for a nested request that holds no node itself, only things inside.
    pub(crate) fn passes_through_nodes(&self, policy: &Policy) -> bool {
        let Some(nested) = self.nested.as_ref().filter(|_| !self.rounds_up_to_nodes(policy)) else { return false };
        let branches = nested.flattened();
        !branches.iter().any(|(branch, mode, _)| kinds::is_node(branch.kind.as_str()) && *mode == UseMode::Exclusive)
    }
}

/// The limits of each field. A new count needs a row in `check_counts`, and a new name one in `check_names`.
impl Resources {
    /// Checks each count with `allows`, which is given the count and this release's limit on it.
    pub(super) fn check_counts(&self, allows: fn(u64, u64) -> bool) -> Result<(), InvalidRequest> {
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
        let counts = counts.into_iter().map(|(what, count, max)| (what, count.map(u64::from), u64::from(max)));
        for (what, count, max) in counts.chain([("memory in MiB", memory, NodeSpec::MAX_MEMORY_MIB)]) {
            if let Some(found) = count.filter(|&count| !allows(count, max)) {
                return Err(InvalidRequest::Count { what, found, max });
            }
        }
        match self.nodes {
            Some(NodeRange { min, max }) if min > max => Err(InvalidRequest::BackwardsRange { min, max }),
            _ => Ok(()),
        }
    }

    pub(super) fn check_names(&self) -> Result<(), NameLengthError> {
        check_lengths("partitions", &self.partitions)?;
        check_lengths("features", self.features.iter().chain(self.feature_choices.iter().flatten()))?;
        check_lengths("named_nodes", &self.named_nodes.longest())?;
        check_lengths("excluded_nodes", &self.excluded_nodes.longest())?;
        check_lengths("gpus.type", self.gpus.iter().flat_map(|gpus| gpus.kind.iter().chain(gpus.mix.keys())))
    }

    /// Checks the fields that give an amount for each GPU.
    pub(super) fn check_per_gpu_fields(&self) -> Result<(), InvalidResources> {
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
}
