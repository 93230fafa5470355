//! Ends allocations: by an order, because their nodes report an ending, or because their nodes are silent.

use berth_ledger::{Action, AllocationId, ApplyError, EndState, Kind, Ledger, Node, Outcome, Phase, Transaction};

use super::outcome::reported_outcome;
use super::release::release_clear_nodes;
use super::retry::{retry_if_due, with_requeue};
use super::start::{confirm_later_end, confirm_launch};
use super::steps::apply_step_reports;
use super::{after_restore, renewals};
use crate::scheduler::sessions::NodeSessions;

/// Stops an allocation with its tasks or the jobs inside it, and releases the nodes that are known to be clear already.
pub fn stop(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    outcome: Outcome,
) -> Result<(), ApplyError> {
    stop_members(transaction, sessions, id, &outcome)?;
    let outcome = with_requeue(transaction.ledger().live(id)?, outcome);
    transaction.update(id, Action::Stop(outcome))?;
    apply_reports(transaction, sessions, id)
}

/// Stops an array's tasks, or the jobs inside a reservation. Those that have not started go first.
fn stop_members(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    outcome: &Outcome,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let tasks = ledger.tasks_of(id).filter_map(|(_, task)| ledger.allocation(task));
    let members = tasks.chain(ledger.jobs_inside(id));
    let mut members = Vec::from_iter(members.map(|member| (member.run().is_some(), member.id)));
    members.sort_unstable();
    let parent = ledger.live(id)?;
    let is_array = parent.progress.is_some();
    let is_time_up = parent.deadline().is_some_and(|deadline| deadline <= ledger.header().time);

    for (_, member_id) in members {
        apply_known_result(transaction, sessions, member_id)?;
        let member = transaction.ledger().live(member_id)?;
        if member.outcome().is_some() {
            continue;
        }
        let member_outcome = if is_array {
            outcome.clone()
        } else {
            let end_state = if is_time_up && member.run().is_some() { EndState::Timeout } else { EndState::Cancelled };
            Outcome { ordered_in: outcome.ordered_in, ..Outcome::new(end_state, format!("reservation {id} has ended")) }
        };
        stop(transaction, sessions, member_id, member_outcome)?;
    }
    Ok(())
}

/// Brings an allocation up to date with what its nodes have reported.
pub fn apply_reports(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let Some(allocation) = transaction.ledger().allocation(id).cloned() else { return Ok(()) };
    match &allocation.phase {
        Phase::Running(_) if after_restore::awaits_nodes(transaction.ledger(), sessions, &allocation) => Ok(()),
        Phase::Running(run) => {
            if let Some(outcome) = reported_outcome(transaction.ledger(), sessions, &allocation, run) {
                return stop(transaction, sessions, id, outcome);
            }
            confirm_launch(transaction, sessions, &allocation)?;
            confirm_later_end(transaction, sessions, &allocation)?;
            for step in &run.steps {
                apply_step_reports(transaction, sessions, &allocation, step)?;
            }
            renewals::apply_node_reports(transaction, sessions, &allocation)
        }
        Phase::Releasing(run, outcome) => {
            release_clear_nodes(transaction, sessions, &allocation, run, outcome)?;
            retry_if_due(transaction, id)
        }
        Phase::Queued | Phase::Booked(_) | Phase::Ended { .. } => Ok(()),
    }
}

/// Call it before ending an allocation for another cause: after a restore, its nodes may say that it ended long ago.
pub fn apply_known_result(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let is_in_doubt = ledger.allocation(id).is_some_and(|allocation| {
        matches!(allocation.phase, Phase::Running(_)) && after_restore::is_from_earlier_epoch(ledger, allocation)
    });
    if is_in_doubt { apply_reports(transaction, sessions, id) } else { Ok(()) }
}

/// If the attempt has silent nodes: ends it, and stops waiting for a release that they cannot confirm.
pub fn give_up_on_silent_nodes(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    apply_known_result(transaction, sessions, id)?;
    let Some(node) = first_silent_node(transaction.ledger(), id) else { return Ok(()) };
    if transaction.ledger().live(id)?.outcome().is_none() {
        let what = if node.condition.dead { "was declared dead" } else { "was still silent when its window ended" };
        let outcome = Outcome::new(EndState::NodeFail, format!("node {} {what}", node.spec.name));
        stop(transaction, sessions, id, outcome)?;
    }
    // Stopping it may have released that node.
    if first_silent_node(transaction.ledger(), id).is_some() {
        for job in Vec::from_iter(transaction.ledger().jobs_inside(id).map(|job| job.id)) {
            give_up_on_silent_nodes(transaction, sessions, job)?;
        }
        transaction.update(id, Action::Abandon { replace_files: true })?;
        retry_if_due(transaction, id)?;
    }
    Ok(())
}

/// A silent node whose release the allocation still needs. Maintenance needs none.
fn first_silent_node(ledger: &Ledger, id: AllocationId) -> Option<&Node> {
    let work = ledger.allocation(id).filter(|allocation| allocation.submission.kind != Kind::Maintenance)?;
    let nodes = work.run()?.unreleased_shares().filter_map(|share| ledger.fleet().node(share.node.as_str()));
    nodes.map(|node| &**node).find(|node| node.condition.silent)
}
