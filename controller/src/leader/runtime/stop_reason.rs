//! Why a controller that Raft has elected does not start deciding, or stops.

use std::fmt::Debug;

use tonic::Status;

use crate::leader::core::CommitError;

#[derive(Debug, thiserror::Error)]
pub(super) enum StopReason {
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error("{}", .0.message())]
    Unavailable(#[from] Status),
    #[error(transparent)]
    LogNotApplied(#[from] openraft::metrics::WaitError),
    #[error("a majority's clocks cannot be read")]
    NoClockMajority,
    #[error("a majority no longer answers")]
    NoQuorum,
    #[error("Raft has stopped")]
    RaftStopped,
    #[error("the scheduler has stopped")]
    SchedulerStopped,
}
