//! What is still in doubt after a restore, and must therefore not be decided yet.
//!
//! A node is *unreconciled* from the restore until the ledger has taken in its attempts and the results that it has
//! kept. Until then the ledger alone does not end, move or rerun anything that the node may be running.

use std::collections::BTreeSet;

use berth_ledger::work::{self, Work};
use berth_ledger::{Allocation, AllocationId, Exit, Kind, Ledger, NodeName, Phase, Share};

use crate::error::UnfinishedError;
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::{AttemptReport, NodeSessions};
use crate::wording::display_id;

pub fn is_unreconciled(ledger: &Ledger, node: &NodeName) -> bool {
    node_is(ledger, node, |condition| condition.unreconciled)
}

/// Whether this leader has all that the node knows of earlier epochs.
pub fn has_answered(ledger: &Ledger, sessions: &NodeSessions, node: &NodeName) -> bool {
    sessions.session(node).is_some_and(|session| {
        !is_unreconciled(ledger, node) || session.results_epoch().is_none_or(|epoch| epoch == ledger.header().epoch)
    })
}

/// Whether the node has yet to say what it has done since the backup, and may still do so.
pub fn is_awaited(ledger: &Ledger, sessions: &NodeSessions, node: &NodeName) -> bool {
    node_is(ledger, node, |condition| condition.is_awaited_after_restore()) && !has_answered(ledger, sessions, node)
}

pub fn is_on_awaited_node(ledger: &Ledger, sessions: &NodeSessions, allocation: &Allocation) -> bool {
    allocation.held_shares().any(|share| is_awaited(ledger, sessions, &share.node))
}

pub fn awaits_any_node(ledger: &Ledger, sessions: &NodeSessions) -> bool {
    expected_nodes(ledger).any(|name| !has_answered(ledger, sessions, name))
}

/// The nodes that are unreconciled, and may still report.
fn expected_nodes(ledger: &Ledger) -> impl Iterator<Item = &NodeName> {
    let nodes = ledger.fleet().nodes().inspect(|_| work::count(Work::Hold, 1));
    nodes.filter(|node| node.condition.is_awaited_after_restore()).map(|node| &node.spec.name)
}

pub fn is_from_backup(ledger: &Ledger, allocation: &Allocation) -> bool {
    allocation.submitted <= ledger.header().epoch.began()
}

/// Whether its present run began before the restore.
pub fn is_from_earlier_epoch(ledger: &Ledger, allocation: &Allocation) -> bool {
    allocation.submission.kind != Kind::Maintenance
        && allocation.run().is_some_and(|run| run.epoch < ledger.header().epoch)
}

/// Whether only the backup says that it is running, and its nodes may yet say otherwise. Even its end is then in doubt.
pub fn awaits_nodes(ledger: &Ledger, sessions: &NodeSessions, allocation: &Allocation) -> bool {
    let is_unheard =
        |Share { node, .. }: &Share| is_unreconciled(ledger, node) && !has_answered(ledger, sessions, node);
    let has_later_end = |Share { node, .. }: &Share| {
        let report = sessions.report(node, allocation).filter(|_| is_unreconciled(ledger, node));
        report.is_some_and(|report| !report.released && Some(report.stored_end) > allocation.deadline())
    };
    matches!(allocation.phase, Phase::Running(_))
        && is_from_earlier_epoch(ledger, allocation)
        && (allocation.held_shares().all(is_unheard)
            || is_on_awaited_node(ledger, sessions, allocation)
            || allocation.held_shares().any(has_later_end)
            || may_be_superseded(ledger, sessions, allocation))
}

/// Whether the attempt has failed on a node that was perhaps cut off, while another node may know of a later attempt.
pub fn may_be_superseded(ledger: &Ledger, sessions: &NodeSessions, running: &Allocation) -> bool {
    let failed_without_order = |Share { node, .. }: &Share| {
        sessions.report(node, running).filter(|_| is_unreconciled(ledger, node)).is_some_and(|report| {
            let has_failed = report.ending(0).is_some_and(|ending| ending.exit != Some(Exit::Code(0)));
            has_failed && report.record.as_ref().is_none_or(|record| record.outcome.is_none())
        })
    };
    running.request().options.requeue
        && running.held_shares().any(failed_without_order)
        && awaits_any_node(ledger, sessions)
}

/// Whether the node has said all that it knows, and this attempt of an earlier epoch is not among that.
pub(super) fn has_no_record(
    ledger: &Ledger,
    sessions: &NodeSessions,
    allocation: &Allocation,
    node: &NodeName,
) -> bool {
    is_from_earlier_epoch(ledger, allocation)
        && has_answered(ledger, sessions, node)
        && sessions.report(node, allocation).is_none()
}

/// Whether the lost ledger may have started another attempt after this one, on a node that has not said so.
pub(super) fn may_have_run_again(ledger: &Ledger, ended: &Allocation) -> bool {
    let mut own_shares = ended.placement().into_iter().flat_map(|placement| &placement.shares);
    is_from_earlier_epoch(ledger, ended)
        && (own_shares.any(|share| is_unreconciled(ledger, &share.node))
            || ledger.fleet().nodes().any(|node| node.condition.unreconciled && !node.condition.dead))
}

/// A restore drops a reservation's steps from the ledger, but they go on running.
pub fn may_have_forgotten_steps(ledger: &Ledger, sessions: &NodeSessions, reservation: &Allocation) -> bool {
    let may_run_steps = |Share { node, .. }: &Share| {
        is_unreconciled(ledger, node)
            || sessions.report(node, reservation).is_some_and(|report| report.steps.values().any(Option::is_none))
    };
    is_from_earlier_epoch(ledger, reservation) && reservation.held_shares().any(may_run_steps)
}

/// No job starts again while a node may know of a later run of it. `named` is the job, or the array of all the `jobs`.
pub fn check_runs_are_known(
    ledger: &Ledger,
    sessions: &NodeSessions,
    named: AllocationId,
    jobs: &BTreeSet<AllocationId>,
) -> Result<(), UnfinishedError> {
    match node_that_may_have_run(ledger, sessions, jobs) {
        Some(node) => Err(UnfinishedError::MayHaveRun { id: display_id(ledger, named), node: node.clone() }),
        None => Ok(()),
    }
}

/// A node that may know of a run of one of these live jobs, which the ledger has yet to take in.
fn node_that_may_have_run<'a>(
    ledger: &'a Ledger,
    sessions: &NodeSessions,
    jobs: &BTreeSet<AllocationId>,
) -> Option<&'a NodeName> {
    let job_from_backup = |id| ledger.allocation(id).filter(|job| jobs.contains(&id) && is_from_backup(ledger, job));
    if jobs.iter().all(|&id| job_from_backup(id).is_none()) {
        return None;
    }
    let is_unknown_run = |report: &AttemptReport| {
        let task = report.record.as_ref().and_then(|record| record.submission.request.options.task);
        let is_later_attempt =
            job_from_backup(report.allocation).is_some_and(|job| job.is_older_than(report.epoch, report.number));
        let is_waiting_task = task
            .is_some_and(|task| job_from_backup(task.array).is_some_and(|array| array.has_waiting_task(task.index)));
        report.epoch < ledger.header().epoch && (is_later_attempt || is_waiting_task)
    };
    expected_nodes(ledger).find(|name| {
        let session = sessions.session(name).filter(|_| has_answered(ledger, sessions, name));
        session.is_none_or(|session| session.all_reports().any(is_unknown_run))
    })
}
