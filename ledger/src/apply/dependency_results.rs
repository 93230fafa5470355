//! Keeps the result of an ended allocation for exactly as long as a live job depends on it.

use super::undo_log::{Undo, UndoLog};
use crate::model::allocation::DependencyResult;

/// Adds and drops results at the commit, according to the allocations that the entry changed.
pub(super) fn update_dependency_results(log: &mut UndoLog) {
    let mut affected = log.changed_allocations();
    for undo in log.undos() {
        match undo {
            Undo::Allocation(id, Some(old)) => {
                let new = log.ledger.allocation(*id).map_or(&[][..], |new| new.binding_dependencies());
                if !std::ptr::eq(old.binding_dependencies(), new) {
                    affected.extend(old.dependency_targets());
                }
            }
            Undo::DependencyResult(id, _) => drop(affected.insert(*id)),
            _ => {}
        }
    }
    for id in affected {
        let stored = log.ledger.dependency_result(id);
        let has_dependents = log.ledger.indexes.dependents.has_any(id);
        let wanted = match log.ledger.allocation(id) {
            _ if !has_dependents => None,
            Some(allocation) => DependencyResult::of(allocation),
            None => stored.cloned(),
        };
        if wanted.as_ref() != stored {
            log.put_dependency_result(id, wanted);
        }
    }
}
