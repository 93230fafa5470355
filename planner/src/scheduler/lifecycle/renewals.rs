//! Keeps a running reservation going when one of its GPUs or nodes fails.
//!
//! The reservation keeps a GPU that is out of service until that returns or another takes its place, but nothing inside
//! it is given that GPU. A node gets a new attempt (a *renewal*) when it has released the last one, or when the GPUs that
//! commands may use there have changed.

use std::collections::BTreeSet;

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, Fleet, GpuUuid, Ledger, NodeName, Renewal, Share, Transaction,
};

use super::release::drain_if_asked;
use crate::reservation::{out_of_service, running_reservation, share_on};
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::{AttemptReport, NodeSessions};

/// Whether a new command in this allocation may be given a GPU of one of its shares.
pub fn offers_gpu(fleet: &Fleet, allocation: &Allocation, node: &NodeName, gpu: &GpuUuid) -> bool {
    let is_in_service = || fleet.node(node.as_str()).is_some_and(|node| fleet.gpu_fault(node, gpu).is_none());
    running_reservation(allocation).is_none_or(|run| !run.leaves_out(node, gpu) && is_in_service())
}

/// Gives a node a new attempt with the GPUs that are in service, unless the reservation has a step there.
pub fn renew(transaction: &mut Transaction, id: AllocationId, node: &NodeName) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let reservation = ledger.live(id)?;
    let Some(run) = running_reservation(reservation).filter(|run| !run.has_step_on(node)) else { return Ok(()) };
    let faulty = share_on(run, node).into_iter().flat_map(|share| out_of_service(ledger.fleet(), share));
    let renewal = Renewal {
        node: node.clone(),
        number: reservation.attempt_on(node).saturating_add(1),
        after_step: run.last_step,
        left_out: faulty.map(|(gpu, _)| gpu.clone()).collect(),
    };
    transaction.update(id, Action::Renew(renewal))
}

/// Whether the node has released its attempt before the reservation's end.
pub fn was_released_early(ledger: &Ledger, sessions: &NodeSessions, reservation: &Allocation, node: &NodeName) -> bool {
    let is_early = |time| Some(time) < reservation.deadline();
    let report = sessions.report(node, reservation).filter(|_| is_early(ledger.header().time));
    report.is_some_and(|report| report.released && report.released_at.is_none_or(is_early))
}

/// A node's gate would refuse an attempt with a faulty GPU. A renewal ends the logins in the old attempt, so it is put
/// off until a command needs it.
pub fn renew_for_command(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Allocation,
) -> Result<(), ApplyError> {
    let Some(run) = running_reservation(allocation) else { return Ok(()) };
    for share in &run.placement.shares {
        let (ledger, node) = (transaction.ledger(), &share.node);
        let faulty = BTreeSet::from_iter(out_of_service(ledger.fleet(), share).map(|(gpu, _)| gpu));
        let left_out = BTreeSet::from_iter(run.renewal_on(node).into_iter().flat_map(|renewal| &renewal.left_out));
        if faulty != left_out || was_released_early(ledger, sessions, allocation, node) {
            renew(transaction, allocation.id, node)?;
        }
    }
    Ok(())
}

/// Acts on what the nodes of a running reservation report. `before` is its record before its finished steps were ended.
pub(super) fn apply_node_reports(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    before: &Allocation,
) -> Result<(), ApplyError> {
    let Some(run) = running_reservation(before) else { return Ok(()) };
    for Share { node, .. } in &run.placement.shares {
        drain_if_asked(transaction, sessions, before, node)?;
        if let Some(later) = sessions.report(node, before).filter(|report| report.number > before.attempt_on(node)) {
            adopt_renewal(transaction, before.id, node, later)?;
        }
        let ledger = transaction.ledger();
        // A node that releases each attempt unused waits for the next round, or its renewals would fill the log.
        let was_used = run.renewal_on(node).is_none_or(|renewal| renewal.after_step < run.last_step);
        let has_lost_it = was_used && was_released_early(ledger, sessions, before, node);
        // If a dead node returns, it must stop the commands that were given up there.
        let has_dead_step = node_is(ledger, node, |condition| condition.dead) && run.has_step_on(node);
        if has_lost_it || has_dead_step {
            renew(transaction, before.id, node)?;
        }
    }
    Ok(())
}

/// After a restore: records a renewal that the backup lacks. A GPU that the reservation cannot take back is stray.
fn adopt_renewal(
    transaction: &mut Transaction,
    id: AllocationId,
    node: &NodeName,
    report: &AttemptReport,
) -> Result<(), ApplyError> {
    let reservation = transaction.ledger().live(id)?.clone();
    let Some(run) = running_reservation(&reservation).filter(|run| !run.has_step_on(node)) else { return Ok(()) };
    let uuids = |share: Option<&Share>| {
        BTreeSet::from_iter(share.into_iter().flat_map(|share| &share.gpus).map(|gpu| gpu.uuid.clone()))
    };
    let (in_ledger, on_node) = (uuids(share_on(run, node)), uuids(report.share.as_ref()));
    let mut left_out = &in_ledger - &on_node;
    for new in on_node.difference(&in_ledger) {
        let swap = |old: &GpuUuid| Action::SwapGpu { node: node.clone(), old: old.clone(), new: new.clone() };
        let swapped = left_out.iter().find(|old| transaction.update(id, swap(old)).is_ok()).cloned();
        if let Some(old) = swapped {
            left_out.remove(&old);
        }
    }
    let after_step = report.steps.keys().next().map_or(run.last_step, |first| first.saturating_sub(1));
    transaction.update(id, Action::Renew(Renewal { node: node.clone(), number: report.number, after_step, left_out }))
}
