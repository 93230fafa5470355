//! What a user asks for: resources, for how long, and from when.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{GpuType, Label, Nested, NodeName, NodeSpec, Policy, START_TOLERANCE, Span, Time};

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
    /// Whole nodes, with all of their GPUs.
    pub exclusive: bool,
    /// Any one of these; empty means any node.
    pub partitions: Vec<Label>,
    /// All of these.
    pub features: Vec<Label>,
    /// All are used, and more if needed. If `nodes` allows fewer than are named, they are the choice.
    pub named_nodes: BTreeSet<NodeName>,
    pub excluded_nodes: BTreeSet<NodeName>,
    /// Takes the place of all counts. The fields that narrow the choice of nodes still hold, and so does `exclusive`.
    pub nested: Option<Arc<Nested>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    #[default]
    Default,
    Longest,
    Exactly(Span),
    /// Fixes both ends of the window.
    Until(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Earliest,
    NotBefore(Time),
    At(Time),
}

/// A request as the user put it, before the policy and the time of day fill it in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub resources: Resources,
    pub limit: Limit,
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub resources: Resources,
    pub limit: Span,
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error("{what} must be between 1 and {most}, not {found}")]
    Count { what: &'static str, found: u64, most: u64 },
    #[error("the node range {min}-{max} runs backwards")]
    BackwardsRange { min: u32, max: u32 },
    #[error("{0}")]
    Contradiction(String),
    #[error("the time limit must be longer than zero")]
    NoTime,
    #[error("the end, {end}, is not after the start, {start}")]
    EndsBeforeStart { start: Time, end: Time },
    #[error("a time limit of {asked} is more than this cluster allows; ask for {most} or less")]
    LimitTooLong { asked: Span, most: Span },
    #[error("{asked} is in the past (it is now {now}); ask for a later time")]
    InThePast { asked: Time, now: Time },
    #[error("{asked} is too far ahead: bookings may start up to {} from now", Wish::HORIZON)]
    TooFarAhead { asked: Time },
}

impl BadRequest {
    /// True if no cluster at any time would take it.
    pub fn is_malformed(&self) -> bool {
        !matches!(self, Self::LimitTooLong { .. } | Self::InThePast { .. } | Self::TooFarAhead { .. })
    }
}

impl Wish {
    const HORIZON: Span = Span::from_days(3650);

    pub fn resolve(self, policy: &Policy, now: Time) -> Result<Request, BadRequest> {
        self.resources.validate()?;
        let (start, limit) = match (self.limit, self.start) {
            (Limit::Default, start) => (start, policy.default_limit),
            (Limit::Longest, start) => (start, policy.max_limit),
            (Limit::Exactly(limit), start) => (start, limit),
            (Limit::Until(end), Start::At(start) | Start::NotBefore(start)) if end <= start => {
                return Err(BadRequest::EndsBeforeStart { start, end });
            }
            (Limit::Until(end), _) if end <= now => return Err(BadRequest::InThePast { asked: end, now }),
            (Limit::Until(end), Start::At(start)) => (Start::At(start), end.since(start)),
            (Limit::Until(end), Start::NotBefore(start)) => (Start::At(start.max(now)), end.since(start.max(now))),
            (Limit::Until(end), Start::Earliest) => (Start::At(now), end.since(now)),
        };
        match start {
            _ if limit == Span::ZERO => Err(BadRequest::NoTime),
            _ if limit > policy.max_limit => Err(BadRequest::LimitTooLong { asked: limit, most: policy.max_limit }),
            Start::At(asked) if asked + START_TOLERANCE.min(limit) <= now => Err(BadRequest::InThePast { asked, now }),
            Start::At(asked) | Start::NotBefore(asked) if asked > now + Self::HORIZON => {
                Err(BadRequest::TooFarAhead { asked })
            }
            _ => Ok(Request { resources: self.resources, limit, start }),
        }
    }
}

impl Resources {
    pub const MAX_NODES: u32 = 100_000;
    pub const MAX_TASKS: u32 = 10_000_000;
    pub const MAX_GPUS: u32 = 1_000_000;

    /// Refuses what no fleet could satisfy.
    pub fn validate(&self) -> Result<(), BadRequest> {
        self.check_counts()?;
        match self.contradiction() {
            Some(cause) => Err(BadRequest::Contradiction(cause)),
            None => Ok(()),
        }
    }

    fn check_counts(&self) -> Result<(), BadRequest> {
        let node_cpus = NodeSpec::MAX_CORES * NodeSpec::MAX_THREADS_PER_CORE;
        let gpus = self.gpus.clone().unwrap_or_default();
        let length = |length: usize| (length > 0).then(|| u32::try_from(length).unwrap_or(u32::MAX));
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
            if let Some(found) = count.filter(|count| !(1..=most).contains(count)) {
                return Err(BadRequest::Count { what, found, most });
            }
        }
        match self.nodes {
            Some(NodeRange { min, max }) if min > max => Err(BadRequest::BackwardsRange { min, max }),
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
        let Some(gpus) = &self.gpus else {
            if self.cpus_per_gpu.is_some() || matches!(self.memory, Some(Memory::PerGpu(_))) {
                return Some("CPUs or memory are given per GPU, but no GPU is asked for".into());
            }
            return self.node_bounds().err();
        };
        if gpus.total.or(gpus.per_node).or(gpus.per_task).is_none() {
            return Some("GPUs are asked for without a count".into());
        }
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
        if let (Some(total), Some(each), Some(tasks)) = (gpus.total, gpus.per_task, self.tasks)
            && total / each != tasks
        {
            return Some(format!("{tasks} tasks with {each} GPUs each do not make {total} GPUs"));
        }
        self.node_bounds().err()
    }

    fn counts_beside_nested(&self) -> Option<String> {
        let Self { exclusive, partitions, features, named_nodes, excluded_nodes, nested, .. } = self.clone();
        let allowed = Self { exclusive, partitions, features, named_nodes, excluded_nodes, nested, ..Self::default() };
        (*self != allowed)
            .then(|| "a nested request gives its own counts of nodes, tasks, CPUs, GPUs and memory".into())
    }

    /// The number of tasks, where the request fixes it whatever nodes are used.
    pub fn task_count(&self) -> Option<u32> {
        let implied = || self.gpus.as_ref().and_then(|gpus| gpus.total?.checked_div(gpus.per_task?));
        self.tasks.or_else(implied)
    }

    /// The number of tasks on every node, where the request fixes it.
    pub fn tasks_on_each_node(&self) -> Option<u32> {
        let implied = self.gpus.as_ref().and_then(|gpus| gpus.per_node?.checked_div(gpus.per_task?));
        implied.or(self.task_count().is_none().then(|| self.tasks_per_node.unwrap_or(1)))
    }

    /// True if the named nodes are a list to choose from, rather than all to be used.
    pub fn chooses_among_named(&self) -> bool {
        let most = if self.nested.is_some() { Some(0) } else { self.nodes.map(|range| range.max) };
        most.is_some_and(|most| self.named_nodes.len() > most as usize)
    }

    /// How many nodes the counts allow, or the two counts that disagree.
    pub fn node_bounds(&self) -> Result<NodeRange, String> {
        let gpus = self.gpus.clone().unwrap_or_default();
        let mut least = vec![(1, "a request".to_owned())];
        let mut most = vec![(Self::MAX_NODES, "the limit on a request".to_owned())];
        let mut bound = |min: u32, max: u32, cause: String| {
            least.push((min, cause.clone()));
            most.push((max, cause));
        };
        if let Some(NodeRange { min, max }) = self.nodes {
            bound(min, max, "the node count".into());
        }
        if !self.chooses_among_named() {
            bound(self.named_nodes.len() as u32, u32::MAX, "the node list".into());
        }
        if let Some(tasks) = self.task_count() {
            bound(1, tasks, format!("a task count of {tasks}"));
            if let Some(each) = self.tasks_on_each_node() {
                bound(tasks.div_ceil(each), tasks / each, format!("placing {tasks} tasks {each} to a node"));
            }
            if let Some(each) = self.tasks_per_node {
                bound(tasks.div_ceil(each), u32::MAX, format!("placing {tasks} tasks at most {each} to a node"));
            }
        }
        if let Some(total) = gpus.total {
            bound(1, total, format!("a GPU count of {total}"));
            if let Some(each) = gpus.per_node {
                bound(total / each, total / each, format!("placing {total} GPUs {each} to a node"));
            }
        }
        if let (Some(each), Some(asked)) = (self.tasks_on_each_node(), self.tasks_per_node)
            && (each > asked || each < asked && self.task_count().is_none())
        {
            return Err(format!("the GPU counts make {each} tasks per node, not {asked}"));
        }
        let (min, needs) = least.into_iter().max_by_key(|bound| bound.0).unwrap_or_default();
        let (max, allows) = most.into_iter().min_by_key(|bound| bound.0).unwrap_or_default();
        if min > max {
            return Err(format!("{needs} needs at least {min} nodes, but {allows} allows at most {max}"));
        }
        Ok(NodeRange { min, max })
    }

    /// Whether a node is in a partition asked for and has the features asked for.
    pub fn admits(&self, node: &NodeSpec) -> bool {
        (self.partitions.is_empty() || self.partitions.iter().any(|partition| node.partitions.contains(partition)))
            && self.features.iter().all(|feature| node.features.contains(feature))
    }
}
