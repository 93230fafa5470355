//! What can be wrong with a flag's value.

use std::convert::Infallible;

use berth_ledger::{GpuType, InvalidName, JobOptions, NodeSpec, Resources};

use crate::hostlist::HostlistError;
use crate::text::{InvalidValue, quoted};
use crate::time::TimeError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Hostlist(#[from] HostlistError),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("it differs from --{0}")]
    ConflictsWith(&'static str),

    #[error("{} is too large", quoted(.0))]
    TooLarge(String),
    #[error("the list has more than {} names", Resources::MAX_NODES)]
    TooManyNodes,
    #[error("the path is empty")]
    EmptyPath,
    #[error("each count in a list of GPUs must name a type of its own")]
    GpuTypesNotDistinct,
    #[error("arbitrary needs --nodelist to name each task's node, such as -w n1,n1,n2")]
    ArbitraryWithoutNodes,

    #[error("it is longer than {max_bytes} bytes")]
    ConstraintTooLong { max_bytes: usize },
    #[error("parentheses are nested more than {max_depth} deep")]
    ConstraintTooDeep { max_depth: usize },
    #[error(
        "it comes to more than {} choices, or {} features in one",
        Resources::MAX_FEATURE_CHOICES,
        NodeSpec::MAX_LABELS
    )]
    TooManyFeatures,
    #[error("expected {expected} at character {position} of {}", quoted(.text))]
    ConstraintSyntax { expected: &'static str, position: usize, text: String },

    #[error("a quote is not closed")]
    OpenQuote,
    #[error("give NONE or NIL alone, or a list of ALL, NAME and NAME=value")]
    InvalidExportList,

    #[error("join dependencies with ',' (all) or with '?' (any), not both")]
    MixedDependencySeparators,
    #[error("{} runs backwards", quoted(.0))]
    BackwardsRange(String),
    #[error("a step must be at least 1")]
    ZeroArrayStep,
    #[error("an array may have up to {} separate runs of indices", JobOptions::MAX_ARRAY_RUNS)]
    TooManyArrayRuns,
}

impl From<Infallible> for ValueError {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// Why this release refuses a value that is well formed, and that Slurm would take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    /// A reason that does not depend on the value.
    #[error("{0}")]
    Because(&'static str),
    #[error("only --gres and --gpus-per-node can ask for GPUs of several types")]
    ListOfGpuTypes,
    #[error("{}; this is both {} and {}", Self::ListOfGpuTypes, .0, .1)]
    TwoGpuTypes(GpuType, GpuType),
    #[error("this release books no generic resource but gpu, so not {}", quoted(.0))]
    GenericResource(String),
    #[error("this release keeps whole nodes for one job only, not by {0}")]
    ExclusiveScope(String),
    #[error("Berth has no dependency of type {0}")]
    DependencyType(String),
}
