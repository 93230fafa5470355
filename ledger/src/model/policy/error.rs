//! Why a policy is refused.

use crate::base::{InvalidName, Label, NodeName, Span};
use crate::model::fleet::NodeSpec;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct InvalidPolicy {
    /// The key at fault, as a policy file spells it, with dots between its tables.
    pub key: String,
    pub cause: InvalidPolicyValue,
}

/// What is wrong with the value of one key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPolicyValue {
    #[error("it is {found}; it must be between {min} and {max}")]
    OutOfRange { found: Span, min: Span, max: Span },
    #[error("there is no account {0}")]
    UnknownAccount(Label),
    #[error("it must be at least 1")]
    ZeroShares,
    #[error("account {0} does not list this user")]
    UserNotInAccount(Label),
    #[error("it puts node {node} in {count} partitions; a node may be in up to {}", NodeSpec::MAX_LABELS)]
    NodeInTooManyPartitions { node: NodeName, count: u32 },
    #[error(transparent)]
    TooManyWithOwnPartitions(TooManyPartitions),
    #[error(transparent)]
    LongName(InvalidName),
}

/// The policy's partitions and a node's own come to more than a node may be in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "with the {own} in its own settings, the policy puts node {node} in {count} partitions; a node may be in up to {}",
    NodeSpec::MAX_LABELS
)]
pub struct TooManyPartitions {
    pub node: NodeName,
    pub own: usize,
    pub count: usize,
}

impl InvalidPolicy {
    pub(super) fn new(key: impl Into<String>, cause: InvalidPolicyValue) -> Self {
        Self { key: key.into(), cause }
    }

    pub(super) fn check_range(key: impl FnOnce() -> String, found: Span, min: Span, max: Span) -> Result<(), Self> {
        if (min..=max).contains(&found) {
            return Ok(());
        }
        Err(Self::new(key(), InvalidPolicyValue::OutOfRange { found, min, max }))
    }
}

impl From<TooManyPartitions> for InvalidPolicy {
    fn from(cause: TooManyPartitions) -> Self {
        Self::new("partitions", InvalidPolicyValue::TooManyWithOwnPartitions(cause))
    }
}
