//! What an entry changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::undo_log::{Undo, UndoLog};
use crate::base::{AllocationId, NodeName};
use crate::model::allocation::Allocation;
use crate::model::keys::KeyDigest;
use crate::model::policy::Payer;

/// An allocation before and after an entry.
#[derive(Clone, Debug)]
pub struct AllocationDiff {
    pub before: Option<Arc<Allocation>>,
    pub after: Arc<Allocation>,
}

/// What an entry changed, so that the caller can store it or react to it.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub allocations: Vec<AllocationDiff>,
    pub nodes: Vec<NodeName>,
    pub graph: bool,
    pub dependency_results: Vec<AllocationId>,
    pub charges: Vec<Payer>,
    pub refused_keys: Vec<KeyDigest>,
}

impl Applied {
    pub(super) fn from_log(log: &UndoLog) -> Self {
        let mut applied = Self::default();
        let mut before_by_id = BTreeMap::new();
        for undo in log.undos() {
            match undo {
                // The first write to an allocation replaced what was there before the entry.
                Undo::Allocation(id, old) => drop(before_by_id.entry(*id).or_insert_with(|| old.clone())),
                Undo::Node(name, _) => applied.nodes.push(name.clone()),
                Undo::DependencyResult(id, _) => applied.dependency_results.push(*id),
                Undo::Charge(payer, _) => applied.charges.push(payer.clone()),
                Undo::RefusedKey(digest, _) => applied.refused_keys.push(*digest),
                Undo::Graph(_) => applied.graph = true,
                Undo::KeyRecorded | Undo::KeyPruned(..) => {}
            }
        }
        for (id, before) in before_by_id {
            let after = log.ledger.allocation(id).expect("nothing is removed before the commit").clone();
            applied.allocations.push(AllocationDiff { before, after });
        }
        applied
    }
}
