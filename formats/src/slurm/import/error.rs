//! Why a Slurm site's configuration cannot be imported.

use berth_ledger::{InvalidName, NodeName};

use crate::fleet::FleetError;
use crate::hostlist::{HostlistError, MAX_NAMES};
use crate::idset::IdsetError;
use crate::text::InvalidValue;
use crate::time::TimeError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// `location` is `FILE:NUMBER`.
    #[error("{location}: {cause}")]
    Line { location: String, cause: LineError },
    #[error("{location}: {key}: {cause}")]
    Value { location: String, key: &'static str, cause: LineError },
    #[error("it has no NodeName line")]
    NoNodes,
    #[error("it makes no valid fleet file: {0}")]
    InvalidFleet(FleetError),
}

/// What is wrong with a line, or with one of its values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Hostlist(#[from] HostlistError),
    #[error(transparent)]
    Idset(#[from] IdsetError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("there are more than {MAX_NAMES} nodes")]
    TooManyNodes,
    #[error("the file names too many nodes")]
    TooManyGresNodes,
    #[error("node {0} is described twice")]
    DuplicateNode(NodeName),
    #[error("there is no node {0}")]
    UnknownNode(NodeName),
    #[error("as a fleet file's table, {0}")]
    InvalidNodes(FleetError),
}
