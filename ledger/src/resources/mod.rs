//! What a request asks for, and what follows from its counts.

mod error;
mod layout;
mod seats;
mod validate;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use error::{InvalidResources, NodeCountSource};
pub use layout::{Distribution, SocketOrder, TaskLayout};
pub use seats::TaskCapacity;

use crate::{GpuType, Label, NestedRequest, NodeName, NodeSpec};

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

/// At least one count is set, and all that are set hold together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpus {
    pub kind: Option<GpuType>,
    pub total: Option<u32>,
    pub per_node: Option<u32>,
    pub per_task: Option<u32>,
    /// On each socket that the tasks use. It goes with no other count.
    pub per_socket: Option<u32>,
    /// How `per_node` divides among several types, in place of `kind`.
    pub mix: BTreeMap<GpuType, u32>,
    /// Only cores near the GPUs are used, and each GPU has one.
    pub bind_cores: bool,
    /// They bring no share of the node's cores, whatever the policy says.
    pub bare: bool,
}

impl Gpus {
    pub fn accepts_type(&self, kind: &GpuType) -> bool {
        self.kind.as_ref().is_none_or(|asked| asked == kind) && (self.mix.is_empty() || self.mix.contains_key(kind))
    }
}

/// Slurm's flat counts, with Slurm's meanings. What is left out is the planner's choice.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub nodes: Option<NodeRange>,
    pub tasks: Option<u32>,
    /// Exact without `tasks`, and a ceiling with it.
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub memory: Option<Memory>,
    pub gpus: Option<Gpus>,
    pub layout: TaskLayout,
    /// Whole nodes, with all of their GPUs.
    pub exclusive: bool,
    /// Any one of these; empty means any node.
    pub partitions: Vec<Label>,
    /// All of these.
    pub features: Vec<Label>,
    /// And all of any one of these sets, unless there is none.
    pub feature_choices: Vec<Vec<Label>>,
    /// All are used, and more if needed. If `nodes` allows fewer than are named, they are the choice.
    pub named_nodes: BTreeSet<NodeName>,
    pub excluded_nodes: BTreeSet<NodeName>,
    /// Takes the place of all counts. The fields that narrow the choice of nodes still hold, and so does `exclusive`.
    pub nested: Option<Arc<NestedRequest>>,
}

impl Resources {
    pub const MAX_NODES: u32 = 100_000;
    pub const MAX_TASKS: u32 = 10_000_000;
    pub const MAX_GPUS: u32 = 1_000_000;
    pub const MAX_FEATURE_CHOICES: u32 = 64;

    /// The number of tasks, where the request fixes it whatever nodes are used.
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

    /// The tasks that go with this many GPUs, where the request ties the two.
    fn tasks_with(&self, gpus: u32) -> Option<u32> {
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

    /// A task's own GPUs, as positions among its node's of the right type. `None` if it sees all of them.
    pub fn gpus_of_task(&self, local_rank: u32) -> Option<Range<usize>> {
        let (first, count) = match (self.gpus.as_ref()?.per_task, self.layout.tasks_per_gpu) {
            (Some(each), _) => (local_rank * each, each),
            (None, sharers) => (local_rank / sharers?, 1),
        };
        Some(first as usize..(first + count) as usize)
    }

    /// True if the named nodes are a list to choose from, rather than all to be used.
    pub fn chooses_among_named(&self) -> bool {
        let most = if self.nested.is_some() { Some(0) } else { self.nodes.map(|range| range.max) };
        most.is_some_and(|most| self.named_nodes.len() > most as usize)
    }

    /// How many nodes the counts allow. The error names the two counts that disagree.
    pub fn node_range(&self) -> Result<NodeRange, InvalidResources> {
        self.node_range_up_to(Self::MAX_NODES)
    }

    // BRIDGE
    pub fn node_bounds(&self) -> Result<NodeRange, String> {
        self.node_range().map_err(|cause| cause.to_string())
    }

    pub(crate) fn node_range_up_to(&self, limit: u32) -> Result<NodeRange, InvalidResources> {
        let (mut min, mut needed_by) = (1, NodeCountSource::AnyRequest);
        let (mut max, mut allowed_by) = (limit, NodeCountSource::RequestLimit);
        let mut narrow = |at_least: u32, at_most: u32, source| {
            if at_least >= min {
                (min, needed_by) = (at_least, source);
            }
            if at_most < max {
                (max, allowed_by) = (at_most, source);
            }
        };
        if let Some(range) = self.nodes {
            narrow(range.min, range.max, NodeCountSource::NodeCount);
        }
        if !self.chooses_among_named() {
            narrow(self.named_nodes.len() as u32, u32::MAX, NodeCountSource::NodeList);
        }
        if matches!(self.layout.distribution, Distribution::Arbitrary(_)) {
            narrow(1, self.named_nodes.len() as u32, NodeCountSource::NodeList);
        }
        if let Some(tasks) = self.task_count() {
            narrow(1, tasks, NodeCountSource::Tasks(tasks));
            if let Some(each) = self.tasks_on_each_node() {
                narrow(tasks.div_ceil(each), tasks / each, NodeCountSource::TasksPerNode { tasks, each });
            }
            if let Some(each) = self.tasks_per_node {
                narrow(tasks.div_ceil(each), u32::MAX, NodeCountSource::MaxTasksPerNode { tasks, each });
            }
        }
        if let Some(Gpus { total: Some(gpus), per_node, .. }) = self.gpus {
            narrow(1, gpus, NodeCountSource::Gpus(gpus));
            if let Some(each) = per_node {
                narrow(gpus / each, gpus / each, NodeCountSource::GpusPerNode { gpus, each });
            }
        }
        if let (Some(implied), Some(asked)) = (self.tasks_on_each_node(), self.tasks_per_node) {
            // With a total number of tasks, `tasks_per_node` is only a maximum.
            let is_exact = self.task_count().is_none();
            if implied > asked || is_exact && implied < asked {
                return Err(InvalidResources::TasksPerNodeMismatch { implied, asked });
            }
        }
        if min > max {
            return Err(InvalidResources::NoNodeCount { min, needed_by, max, allowed_by });
        }
        Ok(NodeRange { min, max })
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
}
