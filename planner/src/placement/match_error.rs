//! Why one try to match a nested request failed.

use std::fmt;

use berth_ledger::Resources;

use crate::wording::{counted, joined};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MatchError {
    #[error("{}", joined(.0, "; "))]
    TooLittle(Vec<Shortfall>),
    #[error("it has more than {max} ways to choose; bound its counts")]
    TooManyCandidates { max: u64 },
    #[error("its kinds of task share slots of more than {max} cores and GPUs; give each kind slots of its own")]
    TooManyKindsOfTask { max: usize },
    #[error("it holds nothing on any node; put a core or a node inside a slot")]
    HoldsNothing,
    #[error("a job may run up to {max_per_node} tasks on a node, and {} in all", Resources::MAX_TASKS)]
    TooManyTasks { max_per_node: u64 },
}

/// Some vertices of one type had too few of another type inside them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub container: String,
    /// How many such vertices fell short.
    pub containers: u64,
    pub kind: String,
    pub asked: u64,
    /// The most that any of them had.
    pub max_found: u64,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { container, containers, kind, asked, max_found } = self;
        let is_fleet = container == "fleet";
        match containers {
            _ if is_fleet => f.write_str("the fleet has")?,
            1 => write!(f, "1 {container} has")?,
            _ => write!(f, "{} have", counted(*containers, container))?,
        }
        match max_found {
            0 if is_fleet => write!(f, " no {kind} like that"),
            0 => write!(f, " no {kind} like that directly inside"),
            _ => write!(f, " at most {max_found} of the {asked} {kind} asked for"),
        }
    }
}
