//! One session between an agent and a controller. The agent's end belongs to its `Agent`.

use std::collections::VecDeque;

use berth_controller::sessions::core;
use berth_ledger::NodeName;
use berth_proto::v1;

use crate::time::Millis;

pub struct Session {
    pub node: usize,
    /// The controller that holds it, and its number there.
    pub replica: usize,
    pub number: u64,
    /// Nothing more gets through, either way.
    pub broken: bool,
    /// When the last message to the controller arrives, and the last to the agent.
    pub arrivals: [Millis; 2],
    /// The controller that the agent is asked to dial next.
    pub move_to: Option<usize>,
    pub controller_end: ControllerEnd,
}

/// The product's session, and the state of the task that a controller runs it in.
pub struct ControllerEnd {
    pub core: core::Session,
    /// What has arrived and is not yet read. `None` is the end of the stream.
    pub unread: VecDeque<Option<v1::Heartbeat>>,
    pub has_read_any: bool,
    pub is_closed: bool,
}

impl Session {
    pub fn new(node: usize, name: NodeName, replica: usize, number: u64) -> Self {
        let core = core::Session::new(number, name, String::new());
        let controller_end = ControllerEnd { core, unread: VecDeque::new(), has_read_any: false, is_closed: false };
        Self { node, replica, number, broken: false, arrivals: [0; 2], move_to: None, controller_end }
    }
}
