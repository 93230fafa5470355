//! Starts a booking, and records when its nodes have confirmed what they were told.

use std::sync::Arc;

use berth_ledger::{Action, Allocation, AllocationId, ApplyError, Kind, Ledger, NodeName, Phase, Transaction};

use super::after_restore;
use crate::scheduler::sessions::NodeSessions;
use crate::share::denied_access;

/// Whether nothing but its start time keeps a booking from starting.
pub fn is_ready_to_start(ledger: &Ledger, sessions: &NodeSessions, booked: &Allocation) -> bool {
    let Some(placement) = booked.placement() else { return false };
    let needs_no_agent = booked.submission.kind == Kind::Maintenance;
    let agents_are_ready =
        || sessions.reaches_all(placement) && !after_restore::is_on_awaited_node(ledger, sessions, booked);
    booked.held.is_none()
        && (needs_no_agent || agents_are_ready())
        && denied_access(ledger, booked, placement).is_none()
        && ledger.check_handed_over(booked).is_ok()
}

/// If the job has tasks on several nodes, the ledger also notes that their launch is awaited.
pub fn start(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    transaction.update(id, Action::Start)?;
    let job = transaction.ledger().live(id)?;
    let has_several_nodes = job.held_shares().nth(1).is_some();
    if has_several_nodes && job.main_step().is_some_and(|step| step.tasks.len() > 1) {
        transaction.update(id, Action::AwaitLaunch(true))?;
    }
    Ok(())
}

/// The allocations that have started on a node. The ledger lists them before the node's bookings.
pub fn started_on<'a>(ledger: &'a Ledger, node: &NodeName) -> impl Iterator<Item = &'a Arc<Allocation>> + use<'a> {
    ledger.holders(node).take_while(|holder| holder.run().is_some())
}

pub fn awaits_launch(job: &Allocation) -> bool {
    matches!(&job.phase, Phase::Running(run) if run.awaits_launch)
}

pub fn first_unlaunched_node(sessions: &NodeSessions, job: &Allocation) -> Option<NodeName> {
    let has_launched = |node: &NodeName| sessions.report(node, job).is_some_and(|report| report.steps.contains_key(&0));
    job.main_step()?.tasks.into_iter().map(|(node, _)| node).find(|node| !has_launched(node))
}

/// Stops awaiting the launch once every node has reported it.
pub(super) fn confirm_launch(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    job: &Allocation,
) -> Result<(), ApplyError> {
    if awaits_launch(job) && first_unlaunched_node(sessions, job).is_none() {
        transaction.update(job.id, Action::AwaitLaunch(false))?;
    }
    Ok(())
}

/// For a preemptible job whose end was moved later: once every node has stored the later end in time, the earlier end
/// can no longer be why the job ends.
pub(super) fn confirm_later_end(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    job: &Allocation,
) -> Result<(), ApplyError> {
    let Some(earlier_end) = job.run().and_then(|run| run.earlier_deadline) else { return Ok(()) };
    let has_stored = |node| sessions.report(node, job).is_some_and(|report| Some(report.stored_end) == job.deadline());
    let is_in_time = transaction.ledger().header().time < job.warning_time(earlier_end);
    if is_in_time && job.held_shares().all(|share| has_stored(&share.node)) {
        transaction.update(job.id, Action::ConfirmEnd)?;
    }
    Ok(())
}
