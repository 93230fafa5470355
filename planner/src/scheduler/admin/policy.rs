//! Admits a new policy or graph, and keeps the nodes in the partitions that the policy lists them in.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{Change, Graph, InvalidPolicy, Ledger, Policy};

use crate::error::SchedulerError;
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::liveness::update_node;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

pub fn set_graph(view: &mut LedgerView, write: &WriteContext, graph: Graph) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().note_capacity_freed();
    write_once(view, write, |transaction| {
        graph.validate()?;
        transaction.apply(Change::SetGraph(Arc::new(graph)))?;
        Ok(WriteResult::default())
    })
}

pub fn set_policy(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    policy: Policy,
) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().note_capacity_freed();
    let old_sharing = &view.ledger().policy().sharing;
    let changes_partitions = policy.sharing.partitions != old_sharing.partitions;
    let may_change_access = policy.sharing != *old_sharing;

    let result = write_once(view, write, |transaction| {
        policy.validate()?;
        check_partition_counts(transaction.ledger(), sessions, &policy)?;
        transaction.apply(Change::SetPolicy(policy.with_changed_keys_set()))?;
        Ok(WriteResult::default())
    })?;

    if may_change_access {
        let all_nodes = Vec::from_iter(view.ledger().fleet().nodes().map(|node| node.spec.name.clone()));
        view.agenda_mut().schedule_repairs(all_nodes);
    }
    if changes_partitions {
        view.review_whole_queue();
        update_partitions_of_nodes(view, sessions);
    }
    Ok(result)
}

/// A silent node is left out. It is updated when its agent returns.
fn update_partitions_of_nodes(view: &mut LedgerView, sessions: &NodeSessions) {
    let nodes = view.ledger().fleet().nodes().filter(|node| !node.condition.silent);
    for name in Vec::from_iter(nodes.map(|node| node.spec.name.clone())) {
        // The policy has taken effect, so a failure here must not be returned to its caller.
        if let Err(cause) = update_node(view, sessions, &name) {
            view.notify(format!("node {name} keeps its earlier partitions: {cause}"));
        }
    }
}

/// Refuses a policy that would put a node in too many partitions.
fn check_partition_counts(ledger: &Ledger, sessions: &NodeSessions, policy: &Policy) -> Result<(), InvalidPolicy> {
    for node in ledger.fleet().nodes() {
        let name = &node.spec.name;
        let own = match sessions.session(name) {
            Some(session) => session.inventory().spec.partitions.clone(),
            None => &node.spec.partitions - &BTreeSet::from_iter(ledger.policy().sharing.partitions_of(name)),
        };
        policy.sharing.all_partitions_of(name, own)?;
    }
    Ok(())
}
