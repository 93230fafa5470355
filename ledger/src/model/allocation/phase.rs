//! The stages of an allocation, from queued to ended.

use std::fmt;
use std::sync::Arc;

use crate::base::Time;
use crate::model::placement::Placement;
use crate::model::run::{EndState, Outcome, Run};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Holds nothing and is promised nothing.
    Queued,
    Booked(Arc<Placement>),
    Running(Box<Run>),
    Releasing(Box<Run>, Outcome),
    Ended {
        at: Time,
        outcome: Outcome,
        run: Option<Box<Run>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Queued,
    Booked,
    Running,
    Releasing,
    Ended(EndState),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Booked => "booked",
            Self::Running => "running",
            Self::Releasing => "releasing",
            Self::Ended(EndState::Completed) => "completed",
            Self::Ended(EndState::Failed) => "failed",
            Self::Ended(EndState::Cancelled) => "cancelled",
            Self::Ended(EndState::Timeout) => "timeout",
            Self::Ended(EndState::OutOfMemory) => "out_of_memory",
            Self::Ended(EndState::NodeFail) => "node_fail",
        })
    }
}
