//! Takes in an agent's connection and its heartbeats.

use berth_ledger::work::Budget;
use berth_ledger::{Ledger, NodeName};

use super::clones::admit_agent;
use super::describe::update_node;
use crate::error::SchedulerError;
use crate::scheduler::lifecycle::{apply_reports, started_on};
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::{AttemptReport, EndingCause, Inventory, NodeSessions};
use crate::scheduler::view::LedgerView;

/// The node is up only after the [`heartbeat`] that must follow.
pub fn open_session(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    inventory: Inventory,
    attempts: &[AttemptReport],
) -> Result<(), SchedulerError> {
    let name = &inventory.spec.name;
    // A session that an earlier leader admitted goes on under this one.
    if inventory.session == 0 || !node_is(view.ledger(), name, |condition| condition.session == inventory.session) {
        admit_agent(view, sessions, &inventory, attempts)?;
        if is_superseded(view.ledger(), sessions, &inventory) {
            return Err(SchedulerError::Superseded(name.clone()));
        }
    }
    let was_up_at_takeover = sessions.session(name).is_none() && node_is(view.ledger(), name, |known| !known.silent);
    if was_up_at_takeover && sessions.note_inherited_node_heard() {
        view.notify("every node that was up has a session again".to_owned());
    }
    // What was queued while the node was out of reach may fit now, however short its absence was.
    if !sessions.is_connected(name) {
        view.agenda_mut().note_capacity_freed();
    }
    let last_heard = view.ledger().fleet().node(name.as_str()).and_then(|node| node.condition.last_heard);
    let lost = attempts.iter().filter(|report| report.ending(0).is_some_and(|end| end.cause == EndingCause::NodeFault));
    let lost_in_silence = lost.filter_map(|report| Some((report.allocation, last_heard?))).collect();
    sessions.open(inventory, lost_in_silence);
    Ok(())
}

/// Whether a later start of the same agent has been heard: by this leader, or by an earlier one if the node is still up.
fn is_superseded(ledger: &Ledger, sessions: &NodeSessions, inventory: &Inventory) -> bool {
    let name = &inventory.spec.name;
    let is_later = |machine: &String, instance: &String, incarnation: u64| {
        (machine, instance) == (&inventory.machine, &inventory.instance) && incarnation > inventory.incarnation
    };
    match sessions.session(name).map(|session| session.inventory()) {
        Some(present) => is_later(&present.machine, &present.instance, present.incarnation),
        None => {
            node_is(ledger, name, |known| !known.silent && is_later(&known.machine, &known.instance, known.incarnation))
        }
    }
}

/// True if the heartbeat may have changed what is known of the node.
pub fn heartbeat(
    view: &mut LedgerView,
    sessions: &mut NodeSessions,
    name: &NodeName,
    inventory: Option<Inventory>,
    attempts: Option<Vec<AttemptReport>>,
) -> Result<bool, SchedulerError> {
    let was_connected = sessions.is_connected(name);
    let (has_inventory, has_attempts) = (inventory.is_some(), attempts.is_some());
    let session = sessions
        .record_heartbeat(name, inventory, attempts)
        .ok_or_else(|| SchedulerError::UnknownNode(name.clone()))?;
    let reported_gpus = session.inventory().spec.gpus.len();
    if has_attempts {
        let started = Vec::from_iter(started_on(view.ledger(), name).map(|holder| holder.id));
        view.agenda_mut().schedule_report_checks(started);
    }
    if !was_connected {
        view.agenda_mut().note_capacity_freed();
    }
    // A GPU that is listed only because it was held may have been released since.
    let known = view.ledger().fleet().node(name.as_str());
    let may_be_stale = known.is_none_or(|node| node.condition.silent || node.spec.gpus.len() > reported_gpus);
    let has_news = has_inventory || has_attempts || !was_connected || may_be_stale;
    if has_news {
        update_node(view, sessions, name)?;
    }
    Ok(has_news)
}

/// Makes an entry for each allocation whose nodes have reported something. True if there may be more.
pub fn apply_pending_reports(view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
    budget.run(|| {
        let Some(id) = view.agenda_mut().next_reported() else { return false };
        view.decide_or_report(|transaction| apply_reports(transaction, sessions, id));
        true
    })
}
