//! Why a set of flags makes no job.

use berth_ledger::InvalidRequest;

use super::values::{Unsupported, ValueError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("--{flag}: {cause}")]
    BadValue { flag: &'static str, cause: ValueError },
    #[error("--{0} and --{1} exclude each other; give one of them")]
    Conflict(&'static str, &'static str),
    #[error("--{flag} is refused: {reason}")]
    Refused { flag: &'static str, reason: Unsupported },
    #[error("{tasks} tasks cannot be split into {per_gpu} per GPU")]
    UnevenTasksPerGpu { tasks: u32, per_gpu: u32 },
    #[error(transparent)]
    Request(#[from] InvalidRequest),
}

impl FlagError {
    /// Names the flag whose value was wrong.
    pub(super) fn for_flag(flag: &'static str, cause: impl Into<ValueError>) -> Self {
        match cause.into() {
            ValueError::Unsupported(reason) => Self::Refused { flag, reason },
            ValueError::ConflictsWith(other) => Self::Conflict(flag, other),
            cause => Self::BadValue { flag, cause },
        }
    }

    /// False only for a well-formed flag that this release refuses.
    pub fn is_malformed(&self) -> bool {
        !matches!(self, Self::Refused { .. })
    }
}
