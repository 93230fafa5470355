//! Reads and edits a node's condition in the ledger: whether it is silent, lost, dead or drained.

use std::sync::Arc;

use berth_ledger::{ApplyError, Change, FitError, Ledger, Node, NodeCondition, NodeName, Transaction};

/// False if the ledger has no such node.
pub(super) fn node_is(ledger: &Ledger, name: &NodeName, test: impl FnOnce(&NodeCondition) -> bool) -> bool {
    ledger.fleet().node(name.as_str()).is_some_and(|node| test(&node.condition))
}

/// An edit that changes nothing adds nothing to the entry.
pub(super) fn edit_condition(
    transaction: &mut Transaction,
    name: &NodeName,
    edit: impl FnOnce(&mut NodeCondition),
) -> Result<(), ApplyError> {
    let known = transaction.ledger().fleet().node(name.as_str()).ok_or_else(|| FitError::UnknownNode(name.clone()))?;
    let mut node = Node::clone(known);
    edit(&mut node.condition);
    if **known == node {
        return Ok(());
    }
    transaction.apply(Change::PutNode(Arc::new(node)))
}
