//! Why a message cannot be decoded or accepted.

use crate::MAX_WORK_BYTES;
use crate::refusal::Reason;

/// A message that has no valid meaning.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMessage(pub String);

impl InvalidMessage {
    pub fn field(field: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("{field}: {cause}"))
    }
}

// BRIDGE: these three will be variants.
impl InvalidMessage {
    /// An agent described a node other than the one that its certificate names.
    pub fn wrong_node(certified: &berth_ledger::NodeName, described: &berth_ledger::NodeName) -> Self {
        Self(format!("this agent's certificate is for node {certified}, so it cannot describe {described}"))
    }
}

impl From<berth_ledger::InvalidRequest> for InvalidMessage {
    fn from(cause: berth_ledger::InvalidRequest) -> Self {
        Self(cause.to_string())
    }
}

impl From<berth_ledger::NameLengthError> for InvalidMessage {
    fn from(cause: berth_ledger::NameLengthError) -> Self {
        Self(cause.to_string())
    }
}

// BRIDGE
impl From<InvalidMessage> for berth_ledger::InvalidRequest {
    fn from(cause: InvalidMessage) -> Self {
        Self::Contradiction(cause.0)
    }
}

impl From<InvalidMessage> for tonic::Status {
    fn from(error: InvalidMessage) -> Self {
        Reason::Malformed.status(error)
    }
}

/// Why no node could start a job's command.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidWork {
    #[error("the script, arguments and environment take {size} bytes; the limit is {MAX_WORK_BYTES}")]
    TooLarge { size: usize },
    #[error("there is no command to run")]
    NoCommand,
    #[error("a script must start with a line such as #!/bin/bash")]
    NoInterpreter,
    #[error("an argument has a NUL byte")]
    NulInArgument,
    #[error("the variable {name:?} has an empty name, a NUL byte, or '=' in its name")]
    Variable { name: String },
    #[error("the umask is {umask:04o}; give 0 to 0777")]
    Umask { umask: u32 },
    #[error("the working directory, {path:?}, is not an absolute path")]
    RelativeDirectory { path: String },
}

// BRIDGE
impl From<InvalidWork> for InvalidMessage {
    fn from(cause: InvalidWork) -> Self {
        Self(cause.to_string())
    }
}
