//! An operator's commands for a node or one of its GPUs: drain, resume, declare dead and remove.

use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    Allocation, AllocationId, ApplyError, Change, EndState, GpuUuid, Kind, Ledger, Node, NodeName, Outcome, Time,
    Transaction,
};

use super::maintenance::{MaintenanceWindow, book_maintenance, move_aside, too_many_in_the_way};
use super::operation::NodeOperation;
use super::progress::{NodeStage, NodeTask, Progress, Rest};
use crate::error::{SchedulerError, StateError, UnfinishedError};
use crate::reservation::running_reservation;
use crate::scheduler::idempotency::{
    WriteContext, WriteResult, decide_unless_refused, is_key_used, record_key, write_once,
};
use crate::scheduler::lifecycle::{give_up_on_silent_nodes, stop};
use crate::scheduler::node_condition::{edit_condition, node_is};
use crate::scheduler::repair::{bookings_on, move_off_if_unfit, swap_faulty_gpus};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// How much of an unknown GPU's name an error repeats.
const MAX_ECHOED_CHARS: usize = 100;

/// An operation takes several entries. The key goes in the last, so that a retry finishes what a failover cut short.
pub fn operate_on_node(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    write: &WriteContext,
    name: &NodeName,
    operation: NodeOperation,
) -> Result<Progress, SchedulerError> {
    let task = NodeTask {
        name: name.clone(),
        operation,
        affected: Vec::new(),
        stage: NodeStage::Repair,
        bookings: Vec::new(),
    };
    begin(view, sessions, write.clone(), task)
}

/// `task.affected` has what an earlier pass of the same command has moved.
fn begin(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    write: WriteContext,
    mut task: NodeTask,
) -> Result<Progress, SchedulerError> {
    if is_key_used(view.ledger(), &write) {
        let written = write_once(view, &write, |_| Ok(WriteResult::default()))?;
        return Ok(Progress::NodeOperated { written, affected: task.affected });
    }
    let name = &task.name;
    let checked = check_operation(view.ledger(), sessions, name, &task.operation);
    let (node, gpu) = match (&task.operation, checked) {
        // Its one entry has the key, so a retry can be told its own cause.
        (NodeOperation::DrainFor { .. }, Ok(target)) => target,
        (_, checked) => decide_unless_refused(view, &write, |_| checked)?,
    };
    let affected = holders_of(view.ledger(), name, gpu.as_ref());

    match &task.operation {
        &NodeOperation::DrainFor { ref reason, start, until, .. } => {
            let window = MaintenanceWindow { node: &node, gpu: gpu.as_ref(), start, until, reason };
            let last_time = if let NodeStage::Clear { count, .. } = task.stage { count } else { usize::MAX };
            if let Some((maintenance, bookings)) = too_many_in_the_way(view, &write, &window, last_time) {
                let task =
                    NodeTask { stage: NodeStage::Clear { maintenance, count: bookings.len() }, bookings, ..task };
                return Ok(Progress::unfinished(write, Rest::Node(Box::new(task))));
            }
            view.notify(format!("operator {} asks for node {name}: {:?}", write.user, task.operation));
            let (written, moved) = book_maintenance(view, sessions, &write, &window)?;
            let affected = written.allocation.into_iter().chain(task.affected).chain(moved).collect();
            return Ok(Progress::NodeOperated { written, affected });
        }
        NodeOperation::Drain { reason, .. } => view.decide(|transaction| {
            edit_condition(transaction, name, |condition| condition.add_drain(gpu.clone(), reason))
        })?,
        NodeOperation::Resume { .. } => view.decide(|transaction| {
            clear_drain(transaction, name, gpu.clone())?;
            end_maintenance(transaction, sessions, &write, &affected, gpu.is_some())
        })?,
        NodeOperation::DeclareDead => {
            let (surviving, ending): (Vec<_>, Vec<_>) =
                affected.iter().partition(|&&id| survives_node_death(view.ledger(), id, name));
            declare_dead(view, sessions, name, &ending)?;
            view.agenda_mut().schedule_report_checks(surviving);
        }
        NodeOperation::Remove => declare_dead(view, sessions, name, &affected)?,
    }
    swap_faulty_gpus(view, sessions, name);
    (task.bookings, task.affected, task.stage) = (bookings_on(view.ledger(), name), affected, NodeStage::Repair);
    take_step(view, sessions, write, task)
}

/// Deals with one booking, or finishes the operation if none is left.
pub(super) fn take_step(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    write: WriteContext,
    mut task: NodeTask,
) -> Result<Progress, SchedulerError> {
    view.agenda_mut().set_clearing(write.key_digest(), false);
    let is_removal = matches!(task.operation, NodeOperation::Remove);
    // Between two steps a retry may have finished it, or a dead node may have returned or been removed.
    if is_key_used(view.ledger(), &write) || is_removal && !node_is(view.ledger(), &task.name, |node| node.dead) {
        return begin(view, sessions, write, task);
    }
    match (task.bookings.pop(), &task.stage) {
        (Some(id), NodeStage::Repair) => move_off_if_unfit(view, sessions, id, &task.name),
        (Some(id), NodeStage::Fail) => view
            .decide(|transaction| fail_if_on(transaction, sessions, id, &task.name))
            .map_err(UnfinishedError::PartlyDone)?,
        (Some(id), NodeStage::Clear { maintenance, .. }) => {
            let has_moved = move_aside(view, sessions, &write, id, maintenance)?;
            view.agenda_mut().set_clearing(write.key_digest(), true);
            task.affected.extend(has_moved.then_some(id));
        }
        (None, NodeStage::Clear { .. }) => return begin(view, sessions, write, task),
        (None, NodeStage::Repair) if is_removal => {
            (task.bookings, task.stage) = (bookings_on(view.ledger(), &task.name), NodeStage::Fail);
        }
        (None, NodeStage::Repair | NodeStage::Fail) => {
            let (NodeTask { name, operation, affected, .. }, written) = (task, WriteResult::default());
            let finished = view.decide(|transaction| {
                if is_removal {
                    remove(transaction, sessions, &name)?;
                }
                record_key(transaction, &write, written)
            });
            finished.map_err(UnfinishedError::PartlyDone)?;
            view.notify(format!("operator {} ordered for node {name}: {operation:?}", write.user));
            return Ok(Progress::NodeOperated { written, affected });
        }
    }
    Ok(Progress::unfinished(write, Rest::Node(Box::new(task))))
}

pub fn check_removal(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    name: &NodeName,
) -> Result<bool, SchedulerError> {
    if is_key_used(view.ledger(), write) {
        return Ok(false);
    }
    let checked = check_operation(view.ledger(), sessions, name, &NodeOperation::Remove);
    decide_unless_refused(view, write, |_| checked).map(|_| true)
}

pub fn confirm_resume(view: &mut LedgerView, name: &NodeName, gpu: &GpuUuid, at: Time) {
    if node_is(view.ledger(), name, |condition| condition.resumed_gpus.get(gpu) == Some(&at)) {
        view.decide_or_report(|transaction| {
            edit_condition(transaction, name, |condition| _ = condition.resumed_gpus.remove(gpu))
        });
    }
}

/// Makes every check that can refuse an operation, before its first entry. Returns the node, and the GPU that it names.
fn check_operation(
    ledger: &Ledger,
    sessions: &NodeSessions,
    name: &NodeName,
    operation: &NodeOperation,
) -> Result<(Arc<Node>, Option<GpuUuid>), SchedulerError> {
    let node = ledger.fleet().node(name.as_str()).ok_or_else(|| SchedulerError::UnknownNode(name.clone()))?;
    let gpu = match operation {
        NodeOperation::Drain { gpu: Some(gpu), .. } | NodeOperation::DrainFor { gpu: Some(gpu), .. } => {
            Some(find_gpu(node, gpu)?)
        }
        // A GPU that has left the node keeps its drain in case it returns, so it can still be resumed.
        NodeOperation::Resume { gpu: Some(gpu) } => {
            match node.condition.gpu_drains.keys().find(|drained| drained.as_str() == gpu) {
                Some(drained) => Some(drained.clone()),
                None => Some(find_gpu(node, gpu)?),
            }
        }
        NodeOperation::DeclareDead | NodeOperation::Remove if sessions.is_connected(name) => {
            return Err(StateError::AgentConnected(name.clone()).into());
        }
        _ => None,
    };
    Ok((node.clone(), gpu))
}

fn find_gpu(node: &Node, wanted: &str) -> Result<GpuUuid, SchedulerError> {
    match node.spec.gpus.iter().find(|gpu| gpu.uuid.as_str() == wanted || wanted.parse() == Ok(gpu.index)) {
        Some(gpu) => Ok(gpu.uuid.clone()),
        None => Err(SchedulerError::UnknownGpu {
            node: node.spec.name.clone(),
            gpu: wanted.chars().take(MAX_ECHOED_CHARS).collect(),
        }),
    }
}

/// The allocations that hold the GPU, or with no GPU named, any part of the node.
fn holders_of(ledger: &Ledger, node: &NodeName, gpu: Option<&GpuUuid>) -> Vec<AllocationId> {
    let holds_it = |holder: &Allocation| {
        holder.placement().is_some_and(|placement| {
            let mut gpus = placement.share_index(node).into_iter().flat_map(|at| &placement.shares[at].gpus);
            gpu.is_none_or(|uuid| gpus.any(|held| held.uuid == *uuid))
        })
    };
    ledger.holders(node).filter(|holder| holds_it(holder)).map(|holder| holder.id).collect()
}

/// Resuming a node leaves its GPUs' own drains in place.
fn clear_drain(transaction: &mut Transaction, name: &NodeName, gpu: Option<GpuUuid>) -> Result<(), ApplyError> {
    let now = transaction.ledger().header().time;
    edit_condition(transaction, name, |condition| match gpu {
        Some(gpu) => {
            condition.gpu_drains.remove(&gpu);
            condition.resumed_gpus.insert(gpu, now);
        }
        None if is_planted(Fault::ResumeReturnsGpus) => {
            condition.drain = None;
            condition.gpu_drains.clear();
        }
        None => {
            condition.drain = None;
            condition.clash = None;
        }
    })
}

/// Ends the maintenance that is under way on just the GPU, or on the whole node.
fn end_maintenance(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    write: &WriteContext,
    holders: &[AllocationId],
    is_for_one_gpu: bool,
) -> Result<(), ApplyError> {
    let is_under_way = |id: &AllocationId| {
        transaction.ledger().allocation(*id).is_some_and(|holder| {
            // The maintenance of one GPU holds no cores.
            let has_same_scope = holder.held_shares().all(|share| share.cores.is_empty() == is_for_one_gpu);
            holder.submission.kind == Kind::Maintenance && holder.run().is_some() && has_same_scope
        })
    };
    for id in Vec::from_iter(holders.iter().copied().filter(is_under_way)) {
        stop(transaction, sessions, id, Outcome::new(EndState::Completed, format!("ended by {}", write.user)))?;
    }
    Ok(())
}

/// A running reservation goes on with its other nodes.
fn survives_node_death(ledger: &Ledger, id: AllocationId, dying: &NodeName) -> bool {
    let is_left = |name: &NodeName| name != dying && node_is(ledger, name, |condition| !condition.dead);
    ledger.allocation(id).is_some_and(|holder| {
        running_reservation(holder).is_some() && holder.held_shares().any(|share| is_left(&share.node))
    })
}

fn declare_dead(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    name: &NodeName,
    holders: &[AllocationId],
) -> Result<(), ApplyError> {
    view.decide(|transaction| {
        edit_condition(transaction, name, |condition| {
            condition.silent = true;
            condition.dead = true;
        })?;
        holders.iter().try_for_each(|&id| give_up_on_silent_nodes(transaction, sessions, id))
    })?;
    sessions.forget(name);
    Ok(())
}

/// Fails whatever still holds part of the node, and takes the node out of the ledger.
fn remove(transaction: &mut Transaction, sessions: &NodeSessions, name: &NodeName) -> Result<(), ApplyError> {
    for id in Vec::from_iter(transaction.ledger().holders(name).map(|holder| holder.id)) {
        fail_if_on(transaction, sessions, id, name)?;
    }
    transaction.apply(Change::RemoveNode(name.clone()))
}

/// It may have moved since it was listed, or have ended with its reservation.
fn fail_if_on(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    name: &NodeName,
) -> Result<(), ApplyError> {
    let holder = transaction.ledger().allocation(id).filter(|holder| holder.is_live());
    if holder.and_then(|holder| holder.placement()?.share_index(name)).is_none() {
        return Ok(());
    }
    let reason = format!("node {name} was removed, and no other had room in its window");
    stop(transaction, sessions, id, Outcome::new(EndState::NodeFail, reason))
}
