//! Why the fleet could not hold a request even if it were idle.

use std::collections::BTreeSet;
use std::fmt::Display;

use berth_ledger::{GpuType, InvalidResources, Label, NodeName};

use crate::wording::joined;

/// How many of the names that the fleet does have are offered instead.
const MAX_SHOWN: usize = 20;

/// No amount of waiting would help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NeverFitsError {
    #[error("the cluster has no nodes yet; start an agent")]
    NoNodes,
    #[error("there is no partition {asked}; {}", choices("partitions", known))]
    UnknownPartition { asked: Label, known: BTreeSet<Label> },
    #[error("no node has the feature {asked}; {}", choices("features", known))]
    UnknownFeature { asked: Label, known: BTreeSet<Label> },
    #[error("no node has a GPU of type {asked}; {}", choices("GPU types", known))]
    UnknownGpuType { asked: GpuType, known: BTreeSet<GpuType> },
    #[error("the fleet has no resource of type {asked}; {}", choices("types", known))]
    UnknownType { asked: Label, known: BTreeSet<String> },
    #[error("there is no node {0}; `berth nodes` lists them")]
    UnknownNode(NodeName),
    #[error("node {node} was asked for, but cannot take part: {cause}")]
    NamedNodeUnsuitable { node: NodeName, cause: String },
    #[error("no nodes of this cluster can hold {asked}: {}", obstacles.join("; "))]
    TooLarge { asked: String, obstacles: Vec<String> },
    #[error(transparent)]
    Contradiction(#[from] InvalidResources),
    #[error("{cause}; it would fit {}", changes.join(", or "))]
    FitsIfChanged { cause: Box<Self>, changes: Vec<String> },
}

fn choices<T: Display>(what: &str, known: &BTreeSet<T>) -> String {
    let shown = joined(known.iter().take(MAX_SHOWN), ", ");
    match known.len() {
        0 => format!("this cluster has no {what}"),
        1..=MAX_SHOWN => format!("the {what} here are: {shown}"),
        _ => format!("the {what} here include: {shown}"),
    }
}
