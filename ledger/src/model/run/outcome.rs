//! How an allocation or a process ended.

use crate::base::Epoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// The exit status as a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    /// The exit with the highest status, which is the one that a job with many tasks reports.
    pub fn worst(exits: impl IntoIterator<Item = Self>) -> Option<Self> {
        exits.into_iter().max_by_key(|exit| exit.status())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndState {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub end_state: EndState,
    /// Empty if the end state and the exit status say it all.
    pub reason: Box<str>,
    /// Its user asked for it to run again once it has stopped.
    pub requeue: bool,
    /// If a person ordered this end, the epoch in which they did. It then overrides what nodes report of earlier
    /// epochs.
    pub ordered_in: Epoch,
}

impl Outcome {
    pub fn new(end_state: EndState, reason: impl Into<Box<str>>) -> Self {
        Self { end_state, reason: reason.into(), requeue: false, ordered_in: Epoch::default() }
    }
}
