//! Why a session ends, and whether the agent then tries again.

use std::time::Duration;

use berth_proto::refusal::Reason;
use tonic::{Code, Status};

/// Why the agent gives a controller up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    #[error("it was silent for {0:?}")]
    Silent(Duration),
    #[error("it answered a heartbeat out of turn")]
    OutOfTurn,
}

impl From<SessionError> for Status {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Silent(_) => Self::deadline_exceeded(error.to_string()),
            SessionError::OutOfTurn => Self::internal(error.to_string()),
        }
    }
}

/// What the agent does after a session has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    SearchAgain,
    /// The cluster has refused this node, and a retry would get the same answer.
    Exit,
    /// Its data folder is a copy of a running agent's. If it kept that identity, it would be taken for the other
    /// agent's successor as soon as that one restarts.
    ExitWithNewIdentity,
}

impl Recovery {
    pub fn after(status: &Status) -> Self {
        let is_replaced = Reason::NameTaken.matches(status) || Reason::SessionReplaced.matches(status);
        let is_invalid = status.code() == Code::InvalidArgument && !berth_client::is_transient(status);
        if Reason::ClonedAgent.matches(status) {
            Self::ExitWithNewIdentity
        } else if is_replaced || is_invalid {
            Self::Exit
        } else {
            Self::SearchAgain
        }
    }
}
