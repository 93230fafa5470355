//! Why a fleet file or a policy cannot be read.

use berth_ledger::{InvalidGpuLink, InvalidName, NodeName, NodeSpec};

use crate::flux::FluxError;
use crate::hostlist::{HostlistError, MAX_NAMES};
use crate::idset::IdsetError;
use crate::settings::TomlError;
use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error(transparent)]
    Flux(#[from] FluxError),
    #[error("the file describes no nodes; add a [[nodes]] table with names, cores_per_socket and memory_mib")]
    NoNodes,
}

/// What is wrong with one value. It reaches the user inside a [`TomlError`], which adds the key and its line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ValueError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Hostlist(#[from] HostlistError),
    #[error(transparent)]
    Idset(#[from] IdsetError),

    #[error("must be between 1 and {max}, not {found}")]
    OutOfRange { found: i64, max: u64 },
    #[error("cannot be negative")]
    Negative,
    #[error("{0} is too far from zero")]
    TooFarFromZero(i64),
    #[error("give a whole number without quotes")]
    NotAnInteger,
    #[error("give a number of seconds without quotes, such as 3600")]
    NotSeconds,
    #[error("{} is not one of {}", quoted(.text), .choices.join(", "))]
    NotAChoice { text: String, choices: Vec<&'static str> },

    #[error("names no node")]
    NoNames,
    #[error("the fleet has more than {MAX_NAMES} nodes")]
    TooManyNodes,
    #[error("the partitions list more than {MAX_NAMES} nodes in all")]
    TooManyPartitionNodes,
    #[error("node {name} is listed twice, first on line {first_line}")]
    DuplicateNode { name: NodeName, first_line: usize },
    #[error("must be between 1 and {max}, not {found} (a node has at most {} cores)", NodeSpec::MAX_CORES)]
    CoresOutOfRange { found: i64, max: u32 },
    #[error("there is no core {core}; the node's cores are 0 to {last}")]
    NoSuchCore { core: u32, last: usize },
    #[error("a node has at most {} GPUs, and this makes {total}", NodeSpec::MAX_GPUS)]
    TooManyGpus { total: u32 },

    #[error("{}: {cause}", quoted(.text))]
    InvalidLink { text: String, cause: InvalidGpuLink },
    #[error("there is no GPU {gpu}; the node has {count}, counted from 0")]
    NoSuchGpu { gpu: u32, count: usize },
    #[error("a link joins two GPUs or more, such as 0,1 or 0-3")]
    LinkTooSmall,
    #[error("the file's different lists of links join more than {max} pairs")]
    TooManyLinks { max: usize },

    #[error("a fleet may have up to {max} pools")]
    TooManyPools { max: u64 },
    #[error("a pool is on a rack or on a node, not both")]
    PoolOnRackAndNode,
    #[error("no node is in a rack named {}", quoted(.0))]
    NoSuchRack(String),
    #[error("no node is named {}", quoted(.0))]
    NoSuchNode(String),
    #[error("a node's memory is its memory_mib, not a pool")]
    NodeMemoryPool,
    #[error("a {0} cannot be a pool")]
    NotAPoolType(String),
}
