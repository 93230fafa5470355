//! What a user was told, and the record of each time that a booking moved or a promise could not be kept (G4).

use std::fmt;

use crate::base::{AllocationId, Time, Window};
use crate::model::request::Submission;

/// What the user was told at the first booking (G4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    StartBy(Time),
    Fixed(Window),
}

impl Promise {
    pub fn first(submission: &Submission, window: Window) -> Self {
        if submission.is_fixed() { Self::Fixed(window) } else { Self::StartBy(window.start) }
    }

    pub fn start_by(self) -> Time {
        match self {
            Self::StartBy(time) | Self::Fixed(Window { start: time, .. }) => time,
        }
    }
}

/// The only reasons for which a promise may be broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExceptionCause {
    LostHardware,
    LateHandover,
    Outage,
    OperatorOrder,
}

impl fmt::Display for ExceptionCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostHardware => "lost hardware",
            Self::LateHandover => "a late handover",
            Self::Outage => "an outage",
            Self::OperatorOrder => "an operator's order",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PromiseException {
    pub at: Time,
    pub cause: ExceptionCause,
    pub promised: Time,
}

/// A booking was taken back. Its promise stands unless an exception, or its user, set it aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub at: Time,
    pub cause: MoveCause,
    pub from: Time,
    /// `None` if it went back to the queue. The same as `from` if only its devices changed.
    pub to: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveCause {
    /// Devices came free sooner.
    PulledForward,
    /// For this allocation's exact window or longer limit.
    MadeRoom(AllocationId),
    /// It was updated or held.
    ByRequest,
    Repair(ExceptionCause),
}
