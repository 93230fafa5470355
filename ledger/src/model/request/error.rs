//! Why a request is invalid.

use super::nested::{InvalidCount, InvalidNestedRequest};
use super::options::InvalidOptions;
use crate::base::{NameLengthError, NodeName, Span, Time};

/// How far from now a request may ask to start.
pub(super) const MAX_START_AHEAD: Span = Span::from_days(3650);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRequest {
    #[error("{what} must be between 1 and {max}, not {found}")]
    Count { what: &'static str, found: u64, max: u64 },
    #[error("the node range {min}-{max} runs backwards")]
    BackwardsRange { min: u32, max: u32 },
    #[error(transparent)]
    Contradiction(#[from] InvalidResources),
    #[error(transparent)]
    Options(#[from] InvalidOptions),
    /// A field of an update could not be decoded, or does not apply to the request that it changes.
    #[error("{field}: {cause}")]
    Field { field: String, cause: String },
    #[error("the time limit must be longer than zero")]
    ZeroLimit,
    #[error("the end, {end}, is not after the start, {start}")]
    EndsBeforeStart { start: Time, end: Time },
    #[error("a time limit of {asked} is more than this cluster allows; ask for {most} or less")]
    LimitTooLong { asked: Span, most: Span },
    #[error("{asked} is in the past (it is now {now}); ask for a later time")]
    InThePast { asked: Time, now: Time },
    #[error("{asked} is too far ahead: bookings may start up to {} from now", MAX_START_AHEAD)]
    TooFarAhead { asked: Time },
}

impl InvalidRequest {
    /// True if no cluster at any time would take it.
    pub fn is_malformed(&self) -> bool {
        !matches!(self, Self::LimitTooLong { .. } | Self::InThePast { .. } | Self::TooFarAhead { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidResources {
    #[error("node {0} is both named and excluded")]
    NamedAndExcluded(NodeName),
    #[error("give CPUs per task or CPUs per GPU, not both")]
    CpusPerTaskAndPerGpu,
    #[error("tasks, CPUs or memory are given per GPU, but no GPU is asked for")]
    PerGpuWithoutGpus,
    #[error("specialized cores need whole nodes")]
    CoreSpecNotExclusive,
    #[error("GPUs are asked for without a count")]
    NoGpuCount,
    #[error("give GPUs per socket alone, with no other count of GPUs")]
    GpusPerSocketNotAlone,
    #[error("GPUs per socket need the sockets per node")]
    GpusPerSocketWithoutSockets,
    #[error("tasks per GPU do not go with GPUs per task, GPUs per socket or tasks per node")]
    TasksPerGpuNotAlone,
    #[error("GPUs of several types must add up to the GPUs per node, and go with no single type")]
    WrongGpuMix,
    #[error("{gpus} GPUs cannot be split into {each} per {what}")]
    GpusNotDivisible { gpus: u32, each: u32, what: &'static str },
    #[error("the GPU counts make more than {max} tasks")]
    TooManyImpliedTasks { max: u32 },
    #[error("{tasks} tasks with {each} GPUs each do not make {gpus} GPUs")]
    GpusPerTaskMismatch { tasks: u32, each: u32, gpus: u32 },
    #[error("{gpus} GPUs with {each} tasks each do not make {tasks} tasks")]
    TasksPerGpuMismatch { gpus: u32, each: u32, tasks: u32 },
    #[error("the GPU counts make {implied} tasks per node, not {asked}")]
    TasksPerNodeMismatch { implied: u32, asked: u32 },
    #[error("{needed_by} needs at least {min} nodes, but {allowed_by} allows at most {max}")]
    NoNodeCount { min: u32, needed_by: NodeCountSource, max: u32, allowed_by: NodeCountSource },
    #[error("{tasks} tasks in planes of {size} do not reach {nodes} nodes")]
    TooFewPlanes { tasks: u32, size: u32, nodes: u32 },
    #[error("an arbitrary distribution lists each task's node: give no node count or tasks per GPU")]
    ArbitraryWithCounts,
    #[error("an arbitrary distribution must list the named nodes, and no others")]
    ArbitraryWithOtherNodes,
    #[error("an arbitrary distribution of {tasks} tasks must list {tasks} nodes, not {listed}")]
    ArbitraryLength { tasks: u32, listed: usize },
    #[error("{node} is listed for {tasks} tasks, which the counts per node do not allow")]
    ArbitraryTasksOnNode { node: NodeName, tasks: u32 },
    #[error("a nested request gives its own counts of nodes, tasks, CPUs, GPUs and memory")]
    CountsWithNested,
    #[error(transparent)]
    Nested(#[from] InvalidNestedRequest),
    #[error(transparent)]
    NestedCount(#[from] InvalidCount),
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

/// The part of a request that sets a lower or an upper bound on its number of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCountSource {
    /// Every request needs at least one node.
    AnyRequest,
    /// No request may have more than a fixed number of nodes.
    RequestLimit,
    NodeCount,
    NodeList,
    Tasks(u32),
    TasksPerNode {
        tasks: u32,
        each: u32,
    },
    MaxTasksPerNode {
        tasks: u32,
        each: u32,
    },
    Gpus(u32),
    GpusPerNode {
        gpus: u32,
        each: u32,
    },
}

impl std::fmt::Display for NodeCountSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::AnyRequest => f.write_str("a request"),
            Self::RequestLimit => f.write_str("the limit on a request"),
            Self::NodeCount => f.write_str("the node count"),
            Self::NodeList => f.write_str("the node list"),
            Self::Tasks(tasks) => write!(f, "a task count of {tasks}"),
            Self::TasksPerNode { tasks, each } => write!(f, "placing {tasks} tasks {each} to a node"),
            Self::MaxTasksPerNode { tasks, each } => write!(f, "placing {tasks} tasks at most {each} to a node"),
            Self::Gpus(gpus) => write!(f, "a GPU count of {gpus}"),
            Self::GpusPerNode { gpus, each } => write!(f, "placing {gpus} GPUs {each} to a node"),
        }
    }
}
