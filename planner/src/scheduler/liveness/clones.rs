//! Decides which agent speaks for a node when there are two, as after a machine or its data folder was cloned.
//!
//! An agent's *instance* is its data folder in one boot. A restart keeps it. A reboot or a copy begins a new one, which
//! lists those that it came from. The ledger has the instance that was last admitted, so every leader judges alike.

use berth_ledger::{
    Action, Allocation, ApplyError, EndState, Kind, Ledger, NodeCondition, NodeName, Outcome, Phase, Step, Transaction,
};

use crate::error::SchedulerError;
use crate::scheduler::lifecycle::{release_without_record, retry_if_due, stop};
use crate::scheduler::node_condition::{edit_condition, node_is};
use crate::scheduler::sessions::{AttemptReport, Inventory, NodeSessions, SessionState};
use crate::scheduler::view::LedgerView;

/// Refuses an agent that is not its node's. If it is a new instance, ends what the last instance may have started.
pub(super) fn admit_agent(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    inventory: &Inventory,
    attempts: &[AttemptReport],
) -> Result<(), SchedulerError> {
    let name = &inventory.spec.name;
    let Some(known) = view.ledger().fleet().node(name.as_str()).map(|node| node.condition.clone()) else {
        return Ok(());
    };
    if is_name_free(view.ledger(), name, &known) {
        return Ok(());
    }
    if known.machine != inventory.machine {
        record_clash(view, name, format!("a second agent, at {}, was refused", inventory.address));
        return Err(SchedulerError::NameTaken(name.clone()));
    }
    let is_new_instance = match (known.instance.as_str(), inventory.instance.as_str()) {
        // Agents that name no instance cannot be told apart.
        ("", "") => return Ok(()),
        ("", _) | (_, "") => false,
        (old, new) => old != new,
    };
    if is_new_instance && !inventory.earlier_instances.contains(&known.instance) {
        return Err(refuse_clone(view, inventory, known.address));
    }
    let may_be_in_use = match sessions.session(name).map(|session| session.state()) {
        Some(SessionState::Open) => is_new_instance || sessions.is_connected(name),
        Some(SessionState::Closed) => false,
        Some(SessionState::Away(_)) | None => is_new_instance && sessions.timers().may_be_reconnecting(name),
    };
    if may_be_in_use {
        let is_other_alive = sessions.note_challenge(inventory);
        if is_other_alive {
            return Err(refuse_clone(view, inventory, known.address));
        }
        return Err(SchedulerError::SessionInUse(name.clone()));
    }
    if is_new_instance {
        end_unrecorded_work(view, sessions, name, attempts)?;
    }
    Ok(())
}

/// New hardware may take over the name of a node that is silent and runs nothing.
fn is_name_free(ledger: &Ledger, name: &NodeName, condition: &NodeCondition) -> bool {
    condition.silent
        && ledger.holders(name).all(|holder| match holder.submission.kind {
            Kind::Maintenance => true,
            Kind::Reservation if condition.dead => true,
            _ => holder.run().is_none(),
        })
}

/// `address` is that of the agent which has the node.
fn refuse_clone(view: &mut LedgerView, clone: &Inventory, address: String) -> SchedulerError {
    let node = clone.spec.name.clone();
    record_clash(view, &node, format!("a second agent with a cloned data folder, at {}, was refused", clone.address));
    SchedulerError::ClonedAgent { node, address }
}

/// Only the first clash is kept, since a refused agent's unit starts it again every second.
fn record_clash(view: &mut LedgerView, name: &NodeName, clash: String) {
    if node_is(view.ledger(), name, |condition| condition.clash.is_none()) {
        view.notify(format!("two agents claim node {name}: {clash:?}"));
        view.decide_or_report(|transaction| {
            edit_condition(transaction, name, |condition| condition.clash = Some(clash))
        });
    }
}

/// A reboot looks just like an old copy of the folder, whose original may have launched what the copy never saw.
fn end_unrecorded_work(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    node: &NodeName,
    attempts: &[AttemptReport],
) -> Result<(), ApplyError> {
    let epoch = view.ledger().header().epoch;
    for id in Vec::from_iter(view.ledger().holders(node).map(|holder| holder.id)) {
        let Some(holder) = view.ledger().allocation(id).cloned() else { continue };
        // An attempt from before a restore is never launched again in any case.
        if matches!(&holder.phase, Phase::Running(run) if run.epoch == epoch) {
            let report = attempts.iter().find(|report| report.allocation == id && report.is_about(&holder));
            view.decide(|transaction| end_unrecorded_steps(transaction, sessions, node, &holder, report))?;
        }
    }
    Ok(())
}

fn end_unrecorded_steps(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    node: &NodeName,
    holder: &Allocation,
    report: Option<&AttemptReport>,
) -> Result<(), ApplyError> {
    let id = holder.id;
    let is_unrecorded = |step: &Step| {
        step.tasks.iter().any(|(name, _)| name == node)
            && report.is_none_or(|report| !report.steps.contains_key(&step.number))
    };
    if !holder.main_step().is_some_and(|main| is_unrecorded(&main)) {
        let steps = holder.run().into_iter().flat_map(|run| &run.steps);
        let mut unrecorded = steps.filter(|step| !step.cancelled && is_unrecorded(step));
        return unrecorded.try_for_each(|step| transaction.update(id, Action::CancelStep { number: step.number }));
    }
    let reason = format!("node {node} rebooted or was cloned, and has no record of whether it ran");
    stop(transaction, sessions, id, Outcome::new(EndState::NodeFail, reason))?;
    // The node would report that nothing ran, and the job would then be tried again.
    if let Phase::Releasing(run, _) = &transaction.ledger().live(id)?.phase
        && run.unreleased_shares().any(|share| share.node == *node)
    {
        transaction.update(id, release_without_record(node, run))?;
        retry_if_due(transaction, id)?;
    }
    Ok(())
}
