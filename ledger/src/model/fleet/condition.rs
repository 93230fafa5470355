//! Whether a node and its GPUs are in service, and why not.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{BitSet, GpuUuid, Span, Time};

/// Devices in use by work that the ledger has abandoned or no longer knows. Nothing is booked on them until it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Strays {
    pub cores: BitSet,
    pub gpus: BTreeSet<GpuUuid>,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeCondition {
    /// The agent's id, which distinguishes a restarted agent from another machine of the same name.
    pub machine: String,
    /// Identifies the agent's data folder during one boot, which distinguishes it from a clone. Empty if the agent
    /// sends none.
    pub instance: String,
    /// How often that agent had been started, when it opened its latest session.
    pub incarnation: u64,
    /// That session. Whichever controller holds another one of this node's must end it.
    pub session: u64,
    /// Names a second agent that claimed this node, until an operator resumes it.
    pub clash: Option<String>,
    /// Its agent has stopped reporting. Its jobs may still be running, so nothing starts there until the agent reports
    /// again.
    pub silent: bool,
    /// It is silent, and an operator has said not to wait for it.
    pub dead: bool,
    /// While it is silent: when it was last heard.
    pub last_heard: Option<Time>,
    /// For how long leaders have seen it silent. This is stored now and then, so that a new leader continues the count.
    pub silent_for: Span,
    /// The leader waits longer for it, because its agent said that it was stopping, or many nodes became silent
    /// together.
    pub expected_back: bool,
    /// It has been silent for so long that jobs on other nodes no longer wait for it.
    pub lost: bool,
    /// After a restore: the ledger has not yet recorded all that the node knows.
    pub unreconciled: bool,
    /// An operator's reason for sending it no new work.
    pub drain: Option<String>,
    /// Its agent's reason for taking no new work, such as a spool that cannot be written.
    pub fault: Option<String>,
    /// The address at which other nodes reach it. Empty if they can use its name.
    pub address: String,
    pub gpu_drains: BTreeMap<GpuUuid, String>,
    /// When an operator resumed each GPU. An item is kept until the agent is known to have forgotten that GPU's past
    /// errors.
    pub resumed_gpus: BTreeMap<GpuUuid, Time>,
    pub strays: Strays,
    /// Why the agent cannot tell what GPUs the node has.
    pub driver_fault: Option<String>,
    pub gpu_faults: BTreeMap<GpuUuid, String>,
    /// The limits that the node cannot enforce on its jobs.
    pub unenforced: Vec<String>,
}

impl NodeCondition {
    pub fn takes_work(&self) -> bool {
        !self.silent && self.drain.is_none() && self.fault.is_none()
    }

    /// Drains the node, or one of its GPUs. The reason is appended to those of earlier drains.
    pub fn add_drain(&mut self, gpu: Option<GpuUuid>, reason: &str) {
        const EARLIER_BYTES_KEPT: usize = 2048;
        let reasons = match gpu {
            Some(gpu) => self.gpu_drains.entry(gpu).or_default(),
            None => self.drain.get_or_insert_default(),
        };
        let is_repeated = format!("; {reasons}; ").contains(&format!("; {reason}; "));
        if reasons.is_empty() {
            reasons.push_str(reason);
        } else if !is_repeated {
            *reasons = format!("{}; {reason}", &reasons[..reasons.floor_char_boundary(EARLIER_BYTES_KEPT)]);
        }
    }

    /// Whether work on other nodes has stopped waiting for it.
    pub fn is_given_up(&self) -> bool {
        self.lost || self.dead
    }

    /// Whether it may still report work that the restored backup lacks.
    pub fn is_awaited_after_restore(&self) -> bool {
        self.unreconciled && !self.is_given_up()
    }
}
