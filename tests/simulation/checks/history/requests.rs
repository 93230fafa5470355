//! What users have asked for and been told, and what a restore takes back of that.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{AllocationId, Window};
use berth_planner::{WriteContext, WriteResult};

#[derive(Clone, Default)]
pub struct Writes {
    /// The result of each call that has been committed.
    pub committed: BTreeMap<usize, WriteResult>,
    pub acknowledged: BTreeMap<usize, (WriteContext, WriteResult)>,
    /// Calls of which a try was refused for good.
    pub refused: BTreeSet<usize>,
    /// Cancelled, and not requeued since.
    pub cancelled: BTreeSet<AllocationId>,
    /// Those whose users have asked for another run.
    pub requeued: BTreeSet<AllocationId>,
}

impl Writes {
    /// A restore loses what came after its backup.
    pub fn go_back_to(&mut self, Self { committed, cancelled, refused, .. }: Self) {
        self.acknowledged.retain(|call, _| committed.contains_key(call));
        (self.committed, self.cancelled, self.refused) = (committed, cancelled, refused);
    }
}

/// The window of a waiting allocation's first booking, or of its first since an exception.
#[derive(Clone)]
pub struct PromisedWindow(pub Window);

#[derive(Default)]
pub struct Restores {
    /// How many attempts the ledger has recorded for each allocation that it knows.
    pub recorded: BTreeMap<AllocationId, u32>,
    /// Those that a user's request has changed since the last restore.
    pub asked_about: BTreeSet<AllocationId>,
    /// From a restore until every node has been reconciled.
    pub is_recovering: bool,
}

impl Restores {
    pub fn was_asked_about(&self, id: AllocationId) -> bool {
        self.asked_about.contains(&id)
    }
}

/// The part of the checker that follows the ledger, and so goes back with it at a restore.
pub struct AtBackup {
    pub writes: Writes,
    pub promised: BTreeMap<AllocationId, PromisedWindow>,
    pub recorded: BTreeMap<AllocationId, u32>,
}
