//! What an agent says about each attempt on its node.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Epoch, Exit, Kind, Outcome, Placement, Share, Submission, Time, Usage};

/// What has become of one attempt on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttemptReport {
    pub epoch: Epoch,
    pub allocation: AllocationId,
    pub number: u32,
    /// Each step that the node has recorded, with its ending once it has one. Step 0 is the job's own command.
    pub steps: BTreeMap<u32, Option<Ending>>,
    pub released: bool,
    pub share: Option<Share>,
    /// The end that the node has stored.
    pub stored_end: Time,
    pub exit_report: ExitReport,
    /// When the node released it, if its agent saw that.
    pub released_at: Option<Time>,
    /// What the ledger had told the node about it. It is given only after a restore.
    pub record: Option<Arc<RunRecord>>,
    /// The ledger from before a restore had recorded its release, and the node has kept only this result.
    pub forgotten: bool,
}

impl AttemptReport {
    pub(crate) fn ending(&self, step: u32) -> Option<&Ending> {
        self.steps.get(&step)?.as_ref()
    }

    /// The endings of all its steps that have ended.
    pub(crate) fn endings(&self) -> impl Iterator<Item = &Ending> {
        self.steps.values().flatten()
    }

    /// Whether the step has ended here in a way that must stop it on the other nodes too.
    pub(crate) fn stops_step(&self, step: u32) -> bool {
        self.ending(step).is_some_and(|ending| ending.stops_step)
    }

    /// Whether it is about the allocation's present run, and not a late report of an earlier one. A reservation has only
    /// one run, within which each node numbers its own attempts.
    pub(crate) fn is_about(&self, allocation: &Allocation) -> bool {
        (self.number == allocation.attempt || allocation.submission.kind == Kind::Reservation)
            && allocation.run().is_some_and(|run| run.epoch == self.epoch)
    }
}

/// What a node reports about an attempt as a whole, beside the endings of its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExitReport {
    pub usage: Usage,
    /// Set if the node is ending the attempt because a device that it holds is gone.
    pub lost_device: Option<String>,
    /// Why the node must take no more work until an operator has looked, such as a failed epilog.
    pub drain_reason: Option<String>,
}

/// How one step ended on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub cause: EndingCause,
    pub exit: Option<Exit>,
    pub detail: String,
    pub ran: bool,
    /// A task failed, and its user wants the other tasks stopped when that happens.
    pub stops_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndingCause {
    Exited,
    Deadline,
    Stopped,
    OutOfMemory,
    /// The user's command could not be started.
    BadWork,
    NodeFault,
}

/// What each node of an attempt stores with it, so that a restored ledger which lacks the attempt can take it back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRecord {
    pub submission: Arc<Submission>,
    pub submitted: Time,
    pub placement: Placement,
    /// If false, the placement names only its nodes, and each of those knows its own share.
    pub has_shares: bool,
    pub started: Time,
    /// Set if the node had been told to stop it.
    pub outcome: Option<Outcome>,
}
