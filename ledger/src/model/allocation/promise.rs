//! Promised start times (G4), and the records of bookings that moved and promises that were waived.

use std::fmt;

use crate::base::{AllocationId, Time, Window};
use crate::model::request::Submission;

/// The start time that the user was promised at the first booking.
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

/// A record that a promise was waived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PromiseException {
    pub at: Time,
    pub cause: ExceptionCause,
    pub promised: Time,
}

/// A record that a booking was moved or withdrawn. Its promise still holds, unless it was waived or its user gave it
/// up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub at: Time,
    pub cause: MoveCause,
    pub from: Time,
    /// The new start, or `None` if it went back to the queue. It equals `from` if only the devices changed.
    pub to: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveCause {
    /// Devices came free sooner.
    PulledForward,
    /// It made room for the exact window or the longer limit of this other allocation.
    MadeRoom(AllocationId),
    /// It was updated or held.
    ByRequest,
    Repair(ExceptionCause),
}
