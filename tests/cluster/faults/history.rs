//! What the clients did and saw.

use std::time::Duration;

use berth_proto::v1;

/// In a job's environment: the status with which it will exit.
pub const STATUS_VARIABLE: &str = "STATUS";
/// An account, and how many GPUs it may hold at once.
pub const CAPPED_ACCOUNT: &str = "lab";
pub const CAP: usize = 2;

#[derive(Clone, Debug)]
pub enum Op {
    Create(Box<v1::CreateRequest>),
    Cancel(v1::CancelRequest),
    Release(v1::ReleaseRequest),
    Get(u64),
    /// Of the live allocations, which fit one page.
    List,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done(Box<v1::Allocation>),
    Listed(v1::ListResponse),
    /// With the reason from its `ErrorInfo`. Nothing has changed.
    Refused(String),
    /// It may have taken effect, or may yet.
    Unknown,
}

/// One try at one controller. A retry is another call with the same key.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: Op,
    /// On the one clock that all clients share.
    pub invoked: Duration,
    pub returned: Duration,
    pub outcome: Outcome,
}

impl Call {
    /// The allocations in its reply.
    pub fn seen(&self) -> &[v1::Allocation] {
        match &self.outcome {
            Outcome::Done(allocation) => std::slice::from_ref(allocation),
            Outcome::Listed(page) => &page.allocations,
            Outcome::Refused(_) | Outcome::Unknown => &[],
        }
    }
}

/// A job's own note that one of its tasks began.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launch {
    pub key: String,
    pub rank: u32,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The whole ledger before the first call.
    pub start: v1::ListResponse,
    pub calls: Vec<Call>,
    /// What each watcher received, from the start's revision on, over however many connections.
    pub watches: Vec<Vec<v1::WatchEvent>>,
    pub launches: Vec<Launch>,
}

impl History {
    pub fn creates(&self) -> impl Iterator<Item = (&v1::CreateRequest, &Call)> {
        self.calls
            .iter()
            .filter_map(|call| if let Op::Create(request) = &call.op { Some((&**request, call)) } else { None })
    }
}

pub fn has_ended(allocation: &v1::Allocation) -> bool {
    use v1::State::{Booked, Queued, Releasing, Running};
    !matches!(allocation.state(), Queued | Booked | Running | Releasing)
}
