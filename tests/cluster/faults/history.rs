//! What the clients did and saw.

use std::time::Duration;

use berth_proto::v1;

/// The environment variable that holds the status with which a job will exit.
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
    /// Lists the live allocations, which must fit one page.
    List,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done(Box<v1::Allocation>),
    Listed(v1::ListResponse),
    /// The call changed nothing. This is the reason from its `ErrorInfo`.
    Refused(String),
    /// The call may have taken effect, or may still do so.
    Unknown,
}

/// One try at one controller. A retry is another call with the same key.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: Op,
    /// When the call was sent, on a clock that all clients share.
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

/// A task's own record that it began.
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
    /// The events that each watcher received after the revision of `start`, over all of its connections.
    pub watches: Vec<Vec<v1::WatchEvent>>,
    pub launches: Vec<Launch>,
}

impl History {
    pub fn lists(&self) -> impl Iterator<Item = &v1::ListResponse> {
        self.calls.iter().filter_map(|call| if let Outcome::Listed(page) = &call.outcome { Some(page) } else { None })
    }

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
