//! Admits a new policy or graph, and keeps the nodes in the partitions that the policy lists them in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::work::{self, Work};
use berth_ledger::{Change, Graph, InvalidPolicy, Ledger, NodeName, NodeSpec, Policy, SharingPolicy};

use super::progress::{Progress, Rest};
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
) -> Result<Progress, SchedulerError> {
    view.agenda_mut().note_capacity_freed();
    let old_sharing = &view.ledger().policy().sharing;
    let changes_partitions = policy.sharing.partitions != old_sharing.partitions;
    let changes_access = changes_access(old_sharing, &policy.sharing);

    let result = write_once(view, write, |transaction| {
        policy.validate()?;
        if changes_partitions {
            check_partition_counts(transaction.ledger(), sessions, &policy)?;
        }
        transaction.apply(Change::SetPolicy(policy.with_changed_keys_set()))?;
        Ok(WriteResult::default())
    })?;

    if changes_access {
        view.schedule_repair_of_all_nodes();
    }
    if !changes_partitions {
        return Ok(Progress::PolicySet(result));
    }
    view.review_whole_queue();
    Ok(update_next_node(view, sessions, write.clone(), None))
}

/// Whether any booking could lose its right to its account or its nodes, or regain it.
fn changes_access(old: &SharingPolicy, new: &SharingPolicy) -> bool {
    fn lists(policy: &SharingPolicy) -> impl PartialEq {
        let accounts = policy.accounts.iter().map(|(name, rules)| (name, &rules.users));
        let partitions = policy.partitions.iter().map(|(name, rules)| (name, &rules.users, &rules.accounts));
        (
            Vec::from_iter(accounts.filter(|(_, users)| !users.is_empty())),
            Vec::from_iter(partitions.filter(|(_, users, accounts)| !users.is_empty() || !accounts.is_empty())),
        )
    }
    lists(old) != lists(new)
}

/// Puts one node in its partitions. One that is silent, or that a failover cuts off, is updated when its agent connects.
pub(super) fn update_next_node(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: WriteContext,
    after: Option<NodeName>,
) -> Progress {
    let next = view.ledger().fleet().nodes_after(after.as_ref().map_or("", NodeName::as_str)).next().cloned();
    let Some(node) = next else { return Progress::PolicySet(WriteResult::default()) };
    let name = &node.spec.name;
    work::count(Work::Lookup, view.ledger().policy().sharing.partitions.len());
    // The policy has taken effect, so a failure here must not be returned to its caller.
    if !node.condition.silent
        && let Err(cause) = update_node(view, sessions, name)
    {
        view.notify(format!("node {name} keeps its earlier partitions: {cause}"));
    }
    Progress::unfinished(write, Rest::Partitions { after: Some(name.clone()) })
}

/// Refuses a policy that would put a node in too many partitions.
fn check_partition_counts(ledger: &Ledger, sessions: &NodeSessions, policy: &Policy) -> Result<(), InvalidPolicy> {
    let mut listings = BTreeMap::<&NodeName, usize>::new();
    for name in policy.sharing.partitions.values().flat_map(|partition| &partition.nodes) {
        *listings.entry(name).or_default() += 1;
    }
    work::count(Work::Lookup, listings.len());
    for (name, listed) in listings {
        let Some(node) = ledger.fleet().node(name.as_str()) else { continue };
        let reported = sessions.session(name).map(|session| &session.inventory().spec.partitions);
        if reported.unwrap_or(&node.spec.partitions).len() + listed > NodeSpec::MAX_LABELS as usize {
            let listed_before = || BTreeSet::from_iter(ledger.policy().sharing.partitions_of(name));
            let own = reported.cloned().unwrap_or_else(|| &node.spec.partitions - &listed_before());
            policy.sharing.all_partitions_of(name, own)?;
        }
    }
    Ok(())
}
