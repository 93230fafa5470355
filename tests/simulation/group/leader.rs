//! The product's leader and commit queue, and the channels and timers that a controller puts around them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

use berth_controller::LeaderClock;
use berth_controller::leader::core::{self, CommitQueue, Request};
use berth_ledger::Entry;
use prost::bytes::Bytes;

use crate::time::Millis;

#[derive(Clone)]
pub struct Proposal {
    pub bytes: Bytes,
    /// The same decisions, never encoded, for the checker.
    pub entries: Rc<[Entry]>,
    pub decided: Millis,
    pub leader: usize,
}

/// Who waits for a command's reply.
#[derive(Clone, Copy)]
pub enum ReplyTo {
    Call(usize),
    /// A requeue, which reads the history only once all that came before it is committed.
    RequeueBarrier(usize),
    News(usize),
    Nobody,
}

pub struct Leader {
    pub replica: usize,
    pub core: core::Leader<ReplyTo>,
    pub commit_queue: CommitQueue<ReplyTo>,
    /// As the last turn published it.
    pub clock: LeaderClock,
    /// Requests that the scheduler's thread has not yet read.
    pub inbox: VecDeque<Request<ReplyTo>>,
    pub next_turn: Millis,
    pub frozen_until: Millis,
    /// The links that it serves.
    pub links: BTreeSet<usize>,
    /// A controller takes requeues one at a time.
    pub is_requeueing: bool,
    /// All that the core has proposed. The commit queue names them by their bytes.
    pub proposals: HashMap<Bytes, Proposal>,
    /// Appended, and not yet committed.
    pub in_flight: VecDeque<Proposal>,
    /// No proposal commits before this.
    pub last_commit: Millis,
}

impl Leader {
    pub fn new(replica: usize, core: core::Leader<ReplyTo>, in_flight: VecDeque<Proposal>, now: Millis) -> Self {
        Self {
            replica,
            clock: core.clock(),
            core,
            commit_queue: CommitQueue::default(),
            inbox: VecDeque::new(),
            next_turn: Millis::MAX,
            frozen_until: now,
            links: BTreeSet::new(),
            is_requeueing: false,
            proposals: HashMap::new(),
            in_flight,
            last_commit: now,
        }
    }
}
