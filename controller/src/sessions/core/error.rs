//! Why a session ends, and how its agent is told.

use berth_ledger::NodeName;
use berth_planner::LivenessTimeouts;
use berth_proto::convert::InvalidMessage;
use berth_proto::refusal::Reason;
use tonic::{Code, Status};

use crate::schema::peer::session_notice::{Notice, Refusal};

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// The agent would ignore this leader's orders, so its node must not pass for one that takes work.
    #[error(
        "node {node} has followed a group that was formed or restored after this one; \
         to go back to this ledger, back it up and restore it"
    )]
    LaterEpoch { node: NodeName },
    /// The agent must introduce itself again.
    #[error("this session has lapsed")]
    Lapsed,
    /// The agent may try again: the later session may be a stale one of its own, whose first heartbeat came late.
    #[error("a later session has taken over node {node}")]
    Replaced { node: NodeName },
    #[error("this controller has no leader, or is more than {} behind it", LivenessTimeouts::LET_GO_AFTER)]
    OutOfTouch,
    #[error("this controller holds {limit} sessions, which is all that its limit on open files allows")]
    Full { limit: usize },
    #[error("the leader asks the agent to move to {to}")]
    Move { to: String },
    /// By the leader, or by a controller that is unfit to serve.
    #[error("{}", .0.message())]
    Refused(#[from] Status),
}

impl From<SessionError> for Status {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Invalid(invalid) => invalid.into(),
            SessionError::Refused(status) => status,
            // An agent of any release dials the controller that this names.
            SessionError::Move { ref to } => Reason::NotLeader.status_with_metadata(&error, [("leader", to.clone())]),
            SessionError::OutOfTouch => Reason::NoQuorum.status(error),
            SessionError::LaterEpoch { .. }
            | SessionError::Lapsed
            | SessionError::Replaced { .. }
            | SessionError::Full { .. } => Status::unavailable(error.to_string()),
        }
    }
}

/// How the leader ends a session.
impl From<SessionError> for Notice {
    fn from(error: SessionError) -> Self {
        let status = match error {
            SessionError::Move { to } => return Self::MoveTo(to),
            error => Status::from(error),
        };
        let (code, message) = (status.code().into(), status.message().to_owned());
        Self::Refusal(Refusal { code, message, details: status.details().to_vec() })
    }
}

impl From<Refusal> for SessionError {
    fn from(Refusal { code, message, details }: Refusal) -> Self {
        Self::Refused(Status::with_details(Code::from_i32(code), message, details.into()))
    }
}
