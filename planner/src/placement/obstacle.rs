//! The things that keep a request from fitting on the idle fleet, and their wording.

use std::fmt;

use berth_ledger::GpuType;

use super::match_error::MatchError;
use crate::wording::counted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// These nodes can take no part of the request.
    #[error(fmt = describe_unsuitable)]
    UnsuitableNodes { nodes: u32, limit: NodeLimit },
    #[error("{} excluded", counted(*nodes, "node"))]
    Excluded { nodes: u64 },
    #[error("its constraints rule out {}", counted(*nodes, "node"))]
    RuledOutByConstraints { nodes: u64 },
    #[error("there {} only {}", if *nodes == 1 { "is" } else { "are" }, suitable(*nodes))]
    TooFewNodes { nodes: u64 },
    #[error("{} can give at most {}", suitable(*nodes), counted(*max_gpus, "GPU"))]
    TooFewGpus { nodes: u64, max_gpus: u64 },
    #[error("{} can take at most {} like that", suitable(*nodes), counted(*max_tasks, "task"))]
    TooFewTasks { nodes: u64, max_tasks: u64 },
    #[error("no {} have both the CPUs and the GPUs", suitable(*nodes))]
    CpusAndGpusApart { nodes: u64 },
    #[error(transparent)]
    NoMatch(MatchError),
}

/// What some nodes lack. An amount is the most that any of them has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeLimit {
    Partition,
    Features,
    Shape,
    GpuMix,
    Gpus { max: u64, kind: Option<GpuType> },
    Cpus { max: u64 },
    Layout,
    Memory { max_mib: u64 },
}

fn describe_unsuitable(nodes: &u32, limit: &NodeLimit, f: &mut fmt::Formatter) -> fmt::Result {
    let (verb, at_most) = if *nodes == 1 { ("has", "") } else { ("have", "at most ") };
    write!(f, "{} {verb} ", counted(*nodes, "node"))?;
    match limit {
        NodeLimit::Partition => f.write_str("the wrong partition"),
        NodeLimit::Features => f.write_str("the wrong features"),
        NodeLimit::Shape => f.write_str("too few sockets, cores per socket or threads per core"),
        NodeLimit::GpuMix => f.write_str("too few GPUs of those types"),
        NodeLimit::Gpus { max: 0, kind } => write!(f, "no {}", gpu_noun(kind.as_ref())),
        NodeLimit::Gpus { max, kind } => write!(f, "{at_most}{}", counted(*max, &gpu_noun(kind.as_ref()))),
        NodeLimit::Cpus { max } => write!(f, "{at_most}{}", counted(*max, "CPU")),
        NodeLimit::Layout => f.write_str("no room for it within the limits on sockets, cores and nearness to GPUs"),
        NodeLimit::Memory { max_mib } => write!(f, "{at_most}{max_mib} MiB of memory"),
    }
}

fn suitable(nodes: u64) -> String {
    counted(nodes, "suitable node")
}

/// Such as "GPU" or "h100 GPU".
pub(super) fn gpu_noun(kind: Option<&GpuType>) -> String {
    kind.map_or("GPU".to_owned(), |kind| format!("{kind} GPU"))
}
