//! Whether a node and its GPUs are in service, and why not.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{BitSet, GpuUuid, Span, Time};

/// Devices in use by work that the ledger has given up on or forgotten. They are withheld until it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Strays {
    pub cores: BitSet,
    pub gpus: BTreeSet<GpuUuid>,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeCondition {
    /// The agent's own identity, which tells a restarted agent from another machine of the same name.
    pub machine: String,
    /// The agent's data folder in one boot, which tells it from a clone. Empty if it does not say.
    pub instance: String,
    /// Names a second agent that claimed this node, until an operator resumes it.
    pub clash: Option<String>,
    /// Whatever ran there may still run, so nothing starts until its agent has reported again.
    pub silent: bool,
    /// Silent, and an operator has said not to wait for it.
    pub dead: bool,
    /// While it is silent: when it was last heard.
    pub last_heard: Option<Time>,
    /// How much of this silence leaders have seen. It is stored now and then, so that a new leader counts on from it.
    pub silent_for: Span,
    /// It is waited for longer: its agent said that it was stopping, or many nodes fell silent with it.
    pub expected_back: bool,
    /// Silent for so long that jobs on other nodes no longer wait for it.
    pub lost: bool,
    /// After a restore: the ledger has not yet taken in all that the node knows.
    pub unreconciled: bool,
    /// An operator's reason for sending it no new work.
    pub drain: Option<String>,
    /// Its agent's reason for taking no new work, such as a spool that cannot be written.
    pub fault: Option<String>,
    /// Where other nodes reach it. Empty if its name serves.
    pub address: String,
    pub gpu_drains: BTreeMap<GpuUuid, String>,
    /// When an operator resumed each, for as long as its agent may not have forgotten its past errors.
    pub resumed_gpus: BTreeMap<GpuUuid, Time>,
    pub strays: Strays,
    /// Why the agent cannot tell what GPUs the node has.
    pub driver_fault: Option<String>,
    pub gpu_faults: BTreeMap<GpuUuid, String>,
    /// What the node cannot enforce on its jobs.
    pub unenforced: Vec<String>,
}

impl NodeCondition {
    pub fn takes_work(&self) -> bool {
        !self.silent && self.drain.is_none() && self.fault.is_none()
    }

    /// Drains the node, or one of its GPUs. The reasons of earlier drains stay in front.
    pub fn add_drain(&mut self, gpu: Option<GpuUuid>, reason: &str) {
        const EARLIER_BYTES_KEPT: usize = 2048;
        let reasons = match gpu {
            Some(gpu) => self.gpu_drains.entry(gpu).or_default(),
            None => self.drain.get_or_insert_default(),
        };
        if reasons.is_empty() {
            reasons.push_str(reason);
        } else if !format!("; {reasons}; ").contains(&format!("; {reason}; ")) {
            *reasons = format!("{}; {reason}", &reasons[..reasons.floor_char_boundary(EARLIER_BYTES_KEPT)]);
        }
    }

    /// Whether work on other nodes has stopped waiting for it.
    pub fn is_given_up(&self) -> bool {
        self.lost || self.dead
    }

    /// Whether it may yet tell of work that the restored backup lacks.
    pub fn is_awaited_after_restore(&self) -> bool {
        self.unreconciled && !self.is_given_up()
    }
}
