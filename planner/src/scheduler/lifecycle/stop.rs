//! Ends allocations: by an order, because their nodes report an ending, or because their nodes are silent.

use std::collections::BTreeSet;

use berth_ledger::{Action, AllocationId, ApplyError, EndState, Kind, Ledger, Node, Outcome, Phase, Transaction};

use super::outcome::reported_outcome;
use super::release::release_clear_nodes;
use super::retry::{retry_if_due, with_requeue};
use super::start::{confirm_later_end, confirm_launch};
use super::steps::apply_step_reports;
use super::{after_restore, renewals};
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::NodeSessions;

/// Stops an allocation with its tasks, and releases the nodes that are known to be clear already.
///
/// The jobs inside a reservation may be too many for one entry, so `reservations::empty_ended` stops them.
pub fn stop(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    outcome: Outcome,
) -> Result<(), ApplyError> {
    stop_members(transaction, sessions, id, &outcome)?;
    // One that has not started gives up its devices at once, so nothing may stay booked on them.
    if transaction.ledger().live(id)?.run().is_none() {
        for job in Vec::from_iter(transaction.ledger().placed_inside(id).map(|job| job.id)) {
            stop_job_inside(transaction, sessions, id, job)?;
        }
    }
    let outcome = with_requeue(transaction.ledger().live(id)?, outcome);
    transaction.update(id, Action::Stop(outcome))?;
    apply_reports(transaction, sessions, id)
}

/// Stops an array's tasks. Those that have not started go first.
fn stop_members(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    outcome: &Outcome,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let tasks = ledger.tasks_of(id).filter_map(|(_, task)| ledger.allocation(task));
    let mut tasks = Vec::from_iter(tasks.map(|task| (task.run().is_some(), task.id)));
    tasks.sort_unstable();
    for (_, task) in tasks {
        apply_known_result(transaction, sessions, task)?;
        if transaction.ledger().live(task)?.outcome().is_none() {
            stop(transaction, sessions, task, outcome.clone())?;
        }
    }
    Ok(())
}

/// Stops a job because its reservation ends, unless it has ended by itself.
pub fn stop_job_inside(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    reservation: AllocationId,
    id: AllocationId,
) -> Result<(), ApplyError> {
    apply_known_result(transaction, sessions, id)?;
    let ledger = transaction.ledger();
    let (job, outer) = (ledger.live(id)?, ledger.allocation(reservation));
    if job.outcome().is_some() {
        return Ok(());
    }
    let is_time_up = outer.and_then(|outer| outer.deadline()).is_some_and(|deadline| deadline <= ledger.header().time);
    let end_state = if is_time_up && job.run().is_some() { EndState::Timeout } else { EndState::Cancelled };
    let ordered_in = outer.and_then(|outer| outer.outcome()).map(|outcome| outcome.ordered_in).unwrap_or_default();
    let outcome = Outcome { ordered_in, ..Outcome::new(end_state, format!("reservation {reservation} has ended")) };
    stop(transaction, sessions, id, outcome)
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
        let ledger = transaction.ledger();
        let silent = ledger.live(id)?.held_shares().filter(|share| node_is(ledger, &share.node, |node| node.silent));
        let jobs = silent.flat_map(|share| ledger.placed_inside_on(id, &share.node));
        for job in BTreeSet::from_iter(jobs.map(|job| job.id)) {
            stop_job_inside(transaction, sessions, id, job)?;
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
