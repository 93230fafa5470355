//! Why a call failed, and whether it is worth retrying.

use std::error::Error;

use tonic::{Code, Status};

/// For an answer that shows that the controller lacks something that this client needs.
pub const OLDER_CONTROLLER: &str = "the controllers run an older release than this client; upgrade them first";

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// A controller refused the call, and nothing changed.
    #[error("{}", describe_status(.0))]
    Refused(Status),
    /// A write may or may not have taken effect. Retry it with the same key.
    #[error("no controller answered with a result in time ({})", .0.join("; "))]
    Unanswered(Vec<String>),
}

/// True if the same call may succeed a moment later, or at another controller.
pub fn is_transient(status: &Status) -> bool {
    // A status that has a source error was made on this side, from a broken connection.
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled)
}

/// The controller's message, or what went wrong with the connection.
pub fn describe_status(status: &Status) -> String {
    if status.code() == Code::Unimplemented && status.message().is_empty() {
        return OLDER_CONTROLLER.to_owned();
    }
    status.source().map_or_else(|| status.message().to_owned(), root_cause)
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
