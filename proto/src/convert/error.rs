//! Why a message cannot be decoded or accepted.

use crate::refusal::Reason;

/// A message that cannot mean anything, with the field at fault.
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
    fn from(malformed: InvalidMessage) -> Self {
        Reason::Malformed.status(malformed)
    }
}
