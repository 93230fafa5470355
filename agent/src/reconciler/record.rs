//! What the agent stores of an attempt, and how attempts and orders are identified.

use std::fmt;

use berth_proto::v1;
use berth_proto::v1::ending::Cause;

/// One start of one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptKey {
    pub epoch: u64,
    pub allocation: u64,
    pub number: u32,
}

impl From<v1::AttemptId> for AttemptKey {
    fn from(v1::AttemptId { epoch, allocation, number }: v1::AttemptId) -> Self {
        Self { epoch, allocation, number }
    }
}

impl From<AttemptKey> for v1::AttemptId {
    fn from(AttemptKey { epoch, allocation, number }: AttemptKey) -> Self {
        Self { epoch, allocation, number }
    }
}

impl fmt::Display for AttemptKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.epoch, self.allocation, self.number)
    }
}

/// How recent a set of orders is: the ledger's epoch, and the index in the Raft log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
pub struct OrdersVersion {
    pub epoch: u64,
    pub index: u64,
}

/// All that a restarted agent knows of an attempt, besides its steps' endings.
#[derive(Clone, PartialEq, prost::Message)]
pub struct AttemptRecord {
    /// Its steps are those that have been handed over or have ended, and so must never be started again. They carry no
    /// work.
    #[prost(message, required, tag = "1")]
    pub assignment: v1::Assignment,
    /// The deadline, as time since boot.
    #[prost(uint64, tag = "2")]
    pub deadline_ms: u64,
    /// A supervisor may have been spawned.
    #[prost(bool, tag = "3")]
    pub launched: bool,
    /// Set once nothing more may start. It is the ending of each step that has not started.
    #[prost(message, optional, tag = "4")]
    pub close_reason: Option<v1::Ending>,
    /// With `orders_index`, the version of the last orders that listed it. Older orders may lack it or one of its
    /// steps, and must be ignored.
    #[prost(uint64, tag = "5")]
    pub orders_epoch: u64,
    #[prost(uint64, tag = "6")]
    pub orders_index: u64,
    /// Why it is being ended, if a GPU that it holds is gone.
    #[prost(string, optional, tag = "7")]
    pub loss: Option<String>,
}

impl AttemptRecord {
    pub fn key(&self) -> AttemptKey {
        self.assignment.id.unwrap_or_default().into()
    }

    pub fn orders_version(&self) -> OrdersVersion {
        OrdersVersion { epoch: self.orders_epoch, index: self.orders_index }
    }
}

/// The ending of a step of which no process started.
pub fn never_ran(cause: Cause, detail: impl Into<String>) -> v1::Ending {
    v1::Ending { cause: cause.into(), detail: detail.into(), ..Default::default() }
}
