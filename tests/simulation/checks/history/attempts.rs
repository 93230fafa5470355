//! Each attempt as it really ran, and what each node has been through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_agent::reconciler::AttemptKey;
use berth_ledger::{Allocation, AllocationId, EndState, Exit, NodeName, Placement, Share};
use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use crate::time::Millis;

/// The allocation, the epoch and the attempt's number.
pub type Key = (AllocationId, u64, u32);

pub fn key_of(allocation: &Allocation) -> Option<Key> {
    Some((allocation.id, allocation.run()?.epoch.0, allocation.attempt))
}

pub struct Attempt {
    pub task: Option<berth_ledger::ArrayTask>,
    pub preemptible: bool,
    /// After a restore, a user has made a new decision about its allocation.
    pub overruled: bool,
    pub abandoned: bool,
    /// Its own command was launched somewhere.
    pub ran: bool,
    pub within: Option<AllocationId>,
    /// Its user has asked for another run after a node's failure or a preemption.
    pub may_repeat: bool,
    pub placement: Arc<Placement>,
    /// Every set of devices that it has had. A reservation may swap GPUs.
    pub devices: Vec<Arc<Placement>>,
    pub is_reservation: bool,
    /// Its window has been cut short, even if it got it back.
    pub was_cut: bool,
    /// When its start was decided. `length` is the shortest time that it was ever given, which may be all that a node
    /// knows of.
    pub began: Millis,
    pub length: Millis,
    pub began_in_dispute: bool,
    /// On how many nodes its own command is to run, and how it has really ended on them.
    pub commands: usize,
    pub endings: Vec<v1::Ending>,
    pub last_step: u32,
    /// How the ledger says that it ended.
    pub end_state: Option<EndState>,
    /// A user, or a fault on its nodes, played a part in its end.
    pub excused: bool,
}

impl Attempt {
    pub fn allows(&self, node: &NodeName, step: u32, gpus: &[String]) -> bool {
        let mut shares =
            self.devices.iter().flat_map(|placement| &placement.shares).filter(|share| share.node == *node);
        let is_given = |share: &Share| {
            let held = share.gpus.iter().map(|gpu| gpu.uuid.as_str());
            // A reservation's attempt leaves out those that are out of service.
            held.filter(|&uuid| !self.is_reservation || gpus.iter().any(|gpu| gpu == uuid)).eq(gpus)
        };
        step <= self.last_step && shares.any(is_given)
    }

    pub fn has_had_devices(&self, placement: &Placement) -> bool {
        self.devices.iter().any(|had| had.shares == placement.shares)
    }

    pub fn any(&self, cause: Cause) -> bool {
        self.endings.iter().any(|ending| ending.cause() == cause)
    }

    pub fn exit(&self) -> Option<Exit> {
        self.endings.iter().filter_map(|ending| ending.exit?.decode()).max_by_key(|exit| exit.status())
    }

    /// How it should be recorded, going by how its tasks really ended. `None` until that is known.
    pub fn true_end_state(&self) -> Option<EndState> {
        match self.exit() {
            _ if self.any(Cause::BadWork) => Some(EndState::Failed),
            _ if self.endings.len() < self.commands => None,
            _ if self.any(Cause::Deadline) => Some(EndState::Timeout),
            Some(Exit::Code(0)) => Some(EndState::Completed),
            _ => Some(EndState::Failed),
        }
    }
}

pub fn attempt_of(key: AttemptKey) -> Key {
    (AllocationId(key.allocation), key.epoch, key.number)
}

#[derive(Default)]
pub struct NodeHistory {
    /// The steps that are running, with the GPUs of each.
    pub live: BTreeMap<(AttemptKey, u32), Vec<String>>,
    pub launched: BTreeSet<(AttemptKey, u32)>,
    /// The end of the last fault that could harm its jobs.
    pub damaged_until: Option<Millis>,
    /// The end of the last fault that kept it from the leader.
    pub cut_off_until: Option<Millis>,
    /// The end of the last fault of the controller that held its session. That is no excuse for calling it silent.
    pub delayed_until: Option<Millis>,
    /// When the ledger last marked it silent, and when it last marked it lost.
    pub silent_since: Millis,
    pub lost_since: Millis,
}
