//! Why the fleet could not hold a request even if it were idle.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use berth_ledger::{GpuType, InvalidResources, Label, NodeName};

use super::obstacle::Obstacle;
use crate::wording::joined;

/// How many of the names that the fleet does have are offered instead.
const MAX_SHOWN: usize = 20;

/// No amount of waiting would help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NeverFitsError {
    #[error("the cluster has no nodes yet; start an agent")]
    NoNodes,
    #[error("there is no partition {asked}; {}", list_known("partitions", known))]
    UnknownPartition { asked: Label, known: BTreeSet<Label> },
    #[error("no node has the feature {asked}; {}", list_known("features", known))]
    UnknownFeature { asked: Label, known: BTreeSet<Label> },
    #[error("no node has a GPU of type {asked}; {}", list_known("GPU types", known))]
    UnknownGpuType { asked: GpuType, known: BTreeSet<GpuType> },
    #[error("the fleet has no resource of type {asked}; {}", list_known("types", known))]
    UnknownType { asked: Label, known: BTreeSet<String> },
    #[error("there is no node {0}; `berth nodes` lists them")]
    UnknownNode(NodeName),
    #[error("node {node} was asked for, but cannot take part: {cause}")]
    NamedNodeUnsuitable { node: NodeName, cause: Obstacle },
    /// `asked` is a summary of the request.
    #[error("no nodes of this cluster can hold {asked}: {}", joined(obstacles, "; "))]
    TooLarge { asked: String, obstacles: Vec<Obstacle> },
    #[error(transparent)]
    Contradiction(#[from] InvalidResources),
    #[error("{cause}; it would fit {}", joined(changes, ", or "))]
    FitsIfChanged { cause: Box<Self>, changes: Vec<Suggestion> },
}

/// A change with which a request would fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suggestion {
    Count {
        flag: &'static str,
        count: u64,
    },
    Memory {
        flag: &'static str,
        mib: u64,
    },
    /// Names the flag or the part of the request to leave out.
    Without(&'static str),
    /// A nested request with lower counts.
    Nested {
        summary: String,
    },
}

impl Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count { flag, count } => write!(f, "with {flag}={count}"),
            Self::Memory { flag, mib } => write!(f, "with {flag}={mib}M"),
            Self::Without(part) => write!(f, "without {part}"),
            Self::Nested { summary } => write!(f, "as {summary}"),
        }
    }
}

fn list_known<T: Display>(what: &str, known: &BTreeSet<T>) -> String {
    let shown = joined(known.iter().take(MAX_SHOWN), ", ");
    match known.len() {
        0 => format!("this cluster has no {what}"),
        1..=MAX_SHOWN => format!("the {what} here are: {shown}"),
        _ => format!("the {what} here include: {shown}"),
    }
}
