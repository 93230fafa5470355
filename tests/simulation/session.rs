//! One session between an agent and a leader. The agent's end belongs to its `Agent`.

use std::collections::VecDeque;

use berth_controller::leader::core::SessionId;
use berth_controller::sessions::core;
use berth_ledger::NodeName;
use berth_proto::v1;

use crate::time::Millis;

pub struct Session {
    pub node: usize,
    pub leader: usize,
    /// Nothing more gets through, either way.
    pub broken: bool,
    /// When the last message to the leader arrives, and the last to the agent.
    pub arrivals: [Millis; 2],
    pub leader_end: LeaderEnd,
}

/// The product's session, and the state of the task that a controller runs it in.
pub struct LeaderEnd {
    pub core: core::Session,
    /// What has arrived and is not yet read. `None` is the end of the stream.
    pub unread: VecDeque<Option<v1::Heartbeat>>,
    pub has_read_any: bool,
    pub is_woken: bool,
    /// It takes no other input until the leader has answered.
    pub awaits_leader: bool,
    pub is_closed: bool,
    /// For the checker: what the heartbeat that is with the leader has brought.
    pub new_report: Option<v1::Report>,
    pub has_clock_count: bool,
}

impl Session {
    pub fn new(number: usize, node: usize, name: NodeName, leader: usize) -> Self {
        let leader_end = LeaderEnd {
            core: core::Session::new(SessionId(number as u64), name, String::new()),
            unread: VecDeque::new(),
            has_read_any: false,
            is_woken: false,
            awaits_leader: false,
            is_closed: false,
            new_report: None,
            has_clock_count: false,
        };
        Self { node, leader, broken: false, arrivals: [0; 2], leader_end }
    }
}
