//! Why a message cannot be decoded or accepted.

use std::fmt::Display;

use berth_ledger::{InvalidRequest, NameLengthError, NodeName};

use crate::MAX_WORK_BYTES;
use crate::refusal::Reason;

/// A message that has no valid meaning. A caller is refused with the reason `MALFORMED`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidMessage {
    #[error("{field}: {cause}")]
    Field { field: String, cause: String },
    #[error("this agent's certificate is for node {certified}, so it cannot describe {described}")]
    WrongNode { certified: NodeName, described: NodeName },
    #[error(transparent)]
    Request(#[from] InvalidRequest),
    #[error(transparent)]
    Work(#[from] InvalidWork),
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

impl InvalidMessage {
    pub fn field(field: &str, cause: impl Display) -> Self {
        Self::Field { field: field.to_owned(), cause: cause.to_string() }
    }

    /// An agent described a node other than the one that its certificate names.
    pub fn wrong_node(certified: &NodeName, described: &NodeName) -> Self {
        Self::WrongNode { certified: certified.clone(), described: described.clone() }
    }
}

impl From<InvalidMessage> for tonic::Status {
    fn from(error: InvalidMessage) -> Self {
        Reason::Malformed.status(error)
    }
}

/// An update is decoded against the request that it changes, so its errors come back as the scheduler's.
impl From<InvalidMessage> for InvalidRequest {
    fn from(error: InvalidMessage) -> Self {
        match error {
            InvalidMessage::Field { field, cause } => Self::Field { field, cause },
            InvalidMessage::Request(cause) => cause,
            other => Self::Field { field: "changes".to_owned(), cause: other.to_string() },
        }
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
