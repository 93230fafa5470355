//! Marks a node lost once it has stayed silent for `dead_after`, and stops the work that waits for it.
//!
//! A silent node may only be cut off. So a job is given up only once another of its nodes has been made to stop it.
//! Otherwise two whole attempts could write the same checkpoints.

use berth_ledger::{
    Action, AllocationId, ApplyError, EndState, Fleet, Kind, NodeName, Outcome, Phase, Run, Span, Transaction,
};

use crate::scheduler::lifecycle::{after_restore, apply_known_result, give_up_on_silent_nodes, started_on, stop};
use crate::scheduler::node_condition::{edit_condition, node_is};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// The length of a silence is stored this many times before the node is lost. A failover loses one such part at most.
const CHECKPOINTS: u64 = 10;
/// A new leader stores it after this long, and then ever less often. Otherwise a series of short terms would never add up.
const FIRST_CHECKPOINT: Span = Span::from_secs(5);

/// For a silent node that has gone `unheard` for so long.
pub(super) fn give_up_if_lost(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    name: &NodeName,
    unheard: Span,
    is_mass_silence: bool,
) {
    record_silence(view, sessions, name, unheard, is_mass_silence);
    if node_is(view.ledger(), name, |condition| condition.lost) && sessions.timers().is_past_takeover_grace() {
        for id in Vec::from_iter(started_on(view.ledger(), name).map(|holder| holder.id)) {
            view.decide_or_report(|transaction| stop_waiting_for(transaction, sessions, id, name));
        }
    }
}

/// Stores how long the node has been silent if a checkpoint is due, and marks it lost if that is long enough.
fn record_silence(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    name: &NodeName,
    unheard: Span,
    is_mass_silence: bool,
) {
    let Some(node) = view.ledger().fleet().node(name.as_str()) else { return };
    let (stored, timers) = (&node.condition, sessions.timers());
    let expected_back = stored.expected_back || is_mass_silence;
    let limit = timers.time_to_loss(expected_back);
    let is_lost = unheard >= limit && timers.is_past_takeover_grace();

    let new_leader_interval_ms = FIRST_CHECKPOINT.millis().max(timers.time_as_leader().millis() / 3);
    let interval = Span::from_millis(new_leader_interval_ms.min(limit.millis() / CHECKPOINTS));
    let is_checkpoint_due = stored.silent_for < limit && unheard >= stored.silent_for + interval;
    let has_news = is_lost || is_checkpoint_due || expected_back != stored.expected_back;
    if stored.is_given_up() || !has_news {
        return;
    }
    if is_lost {
        view.notify(format!("node {name} is lost: it has been silent for {limit}"));
    }
    view.decide_or_report(|transaction| {
        edit_condition(transaction, name, |condition| {
            condition.silent_for = unheard;
            condition.expected_back = expected_back;
            condition.lost = is_lost;
        })
    });
}

fn stop_waiting_for(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    lost: &NodeName,
) -> Result<(), ApplyError> {
    apply_known_result(transaction, sessions, id)?;
    let ledger = transaction.ledger();
    let Some(allocation) = ledger.allocation(id).cloned() else { return Ok(()) };
    match (&allocation.phase, &allocation.submission.kind) {
        (_, Kind::Maintenance) => Ok(()),
        // It keeps its window, so that the jobs inside it are judged one by one. Only its own commands are stopped.
        (Phase::Running(run), Kind::Reservation) => {
            for step in run.steps.iter().filter(|step| !step.cancelled) {
                let nodes = || step.tasks.iter().map(|(node, _)| node);
                if nodes().any(|node| node == lost) && nodes().any(|node| sessions.is_stably_connected(node)) {
                    transaction.update(id, Action::CancelStep { number: step.number })?;
                }
            }
            Ok(())
        }
        (Phase::Running(run), _)
            if run.unreleased_shares().any(|share| sessions.is_stably_connected(&share.node))
                && !after_restore::awaits_nodes(ledger, sessions, &allocation) =>
        {
            stop(transaction, sessions, id, Outcome::new(EndState::NodeFail, format!("node {lost} was lost")))
        }
        (Phase::Releasing(run, outcome), _) if may_abandon(ledger.fleet(), run, outcome) => {
            give_up_on_silent_nodes(transaction, sessions, id)
        }
        _ => Ok(()),
    }
}

/// Whether an attempt that is being released may end without its silent nodes' confirmation.
fn may_abandon(fleet: &Fleet, run: &Run, outcome: &Outcome) -> bool {
    let mut unreleased = run.unreleased_shares().filter_map(|share| fleet.node(share.node.as_str()));
    let all_silent_nodes_are_lost = unreleased.all(|node| node.condition.lost || !node.condition.silent);
    let may_still_run_whole = !run.released.any();
    let would_repeat_unasked = outcome.requeue && outcome.ordered_in < run.epoch;
    all_silent_nodes_are_lost && !(may_still_run_whole && would_repeat_unasked)
}
