//! Each controller's relay, and the links over which it reaches a leader.

use std::collections::{BTreeMap, VecDeque};

use berth_controller::leader::core::LinkId;
use berth_controller::sessions::core::{Receipt, Relay, RelayBatch, RelayReply};
use berth_ledger::NodeName;
use berth_planner::LivenessTimeouts;
use berth_proto::v1;
use fastrand::Rng;

use crate::time::Millis;

/// The part of a controller's process that holds sessions.
pub struct Holder {
    pub relay: Relay,
    /// Each session's place in the world, by its number.
    pub sessions: BTreeMap<u64, usize>,
    pub link: Option<usize>,
    /// Until then it reaches no other controller, though agents reach it.
    pub cut_off_until: Millis,
    /// Until then it applies entries only now and then.
    pub lags_until: Millis,
}

impl Holder {
    pub fn new(timeouts: LivenessTimeouts, rng: &mut Rng) -> Self {
        let relay = Relay::new(timeouts, usize::MAX, rng.u64(..));
        Self { relay, sessions: BTreeMap::new(), link: None, cut_off_until: 0, lags_until: 0 }
    }
}

pub struct Link {
    pub id: LinkId,
    pub leader: usize,
    pub began: Millis,
    /// Nothing more gets through, either way.
    pub broken: bool,
    /// What is on its way. `None` is the end of the stream.
    pub batches: VecDeque<Option<RelayBatch>>,
    pub replies: VecDeque<Option<RelayReply>>,
    /// When the last message to the leader arrives, and the last from it.
    pub arrivals: [Millis; 2],
    pub last_reply: Millis,
    /// The rest is the leader's end.
    pub last_batch: Millis,
    pub is_quiet: bool,
    pub room: usize,
    pub nodes: BTreeMap<u64, NodeName>,
}

/// A session's news, while the leader has it.
pub struct News {
    pub link: usize,
    pub receipt: Receipt,
    /// For the checker.
    pub report: Option<v1::Report>,
    pub has_clock_count: bool,
}
