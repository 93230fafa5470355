//! Nodes that stay silent, and the work that stops waiting for them.
//!
//! A silent node may only be cut off. So a job is given up only once another of its nodes has been made to stop it:
//! two whole attempts would write the same checkpoints.

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, Kind, Node, NodeName, Outcome, Phase, Span, Transaction,
};

use super::describe::edit_condition;
use crate::scheduler::lifecycle::stop::stop;
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::windows::give_up_on_silent_nodes;
use crate::scheduler::{Scheduler, recovery};

/// The count of a silence is stored this many times on its way. A change of leader loses one part at most.
const CHECKPOINTS: u64 = 10;
/// A new leader stores it sooner, or a series of short terms would never add up: after this, and then ever less often.
const FIRST_CHECKPOINT: Span = Span::from_secs(5);

impl Scheduler {
    pub(crate) fn give_up_on_lost_nodes(&mut self) {
        let mass_silence = self.contacts.is_mass_silence();
        for (name, unheard) in Vec::from_iter(self.contacts.silences().map(|(name, span)| (name.clone(), span))) {
            self.count_silence(&name, unheard, mass_silence);
            let is_lost = self.ledger.fleet().node(name.as_str()).is_some_and(|node| node.condition.lost);
            if is_lost && self.contacts.is_past_takeover_grace() {
                let started = self.ledger.holders(&name).take_while(|holder| holder.run().is_some());
                for id in Vec::from_iter(started.map(|holder| holder.id)) {
                    self.decide_or_report(|transaction, contacts| stop_waiting(transaction, contacts, id, &name));
                }
            }
        }
    }

    fn count_silence(&mut self, name: &NodeName, unheard: Span, mass_silence: bool) {
        let Some(Node { condition: was, .. }) = self.ledger.fleet().node(name.as_str()).map(|node| &**node) else {
            return;
        };
        let expected_back = was.expected_back || mass_silence;
        let limit = self.contacts.time_to_loss(expected_back);
        let lost = unheard >= limit && self.contacts.is_past_takeover_grace();
        let early = FIRST_CHECKPOINT.millis().max(self.contacts.time_as_leader().millis() / 3);
        let part = Span::from_millis(early.min(limit.millis() / CHECKPOINTS));
        let is_due = was.silent_for < limit && unheard >= was.silent_for + part;
        if was.is_given_up() || !lost && !is_due && expected_back == was.expected_back {
            return;
        }
        self.notices.extend(lost.then(|| format!("node {name} is lost: it has been silent for {limit}")));
        self.decide_or_report(|transaction, _| {
            edit_condition(transaction, name, |is| {
                (is.silent_for, is.expected_back, is.lost) = (unheard, expected_back, lost)
            })
        });
    }
}

fn stop_waiting(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    lost: &NodeName,
) -> Result<(), ApplyError> {
    recovery::apply_known_result(transaction, contacts, id)?;
    let ledger = transaction.ledger();
    let Some(allocation) = ledger.allocation(id).cloned() else { return Ok(()) };
    match (&allocation.phase, &allocation.submission.kind) {
        (_, Kind::Maintenance) => Ok(()),
        // It keeps its window, so that the jobs inside it are judged one by one. Only its own commands are stopped.
        (Phase::Running(run), Kind::Reservation) => {
            for step in run.steps.iter().filter(|step| !step.cancelled) {
                let mut nodes = step.tasks.iter().map(|(node, _)| node);
                if nodes.clone().any(|node| node == lost) && nodes.any(|node| contacts.is_stably_connected(node)) {
                    transaction.update(id, Action::CancelStep { number: step.number })?;
                }
            }
            Ok(())
        }
        (Phase::Running(run), _)
            if run.unreleased_shares().any(|share| contacts.is_stably_connected(&share.node))
                && !recovery::awaits_nodes(ledger, contacts, &allocation) =>
        {
            stop(transaction, contacts, id, Outcome::new(EndState::NodeFail, format!("node {lost} was lost")))
        }
        (Phase::Releasing(..), _) if may_abandon(transaction, &allocation) => {
            give_up_on_silent_nodes(transaction, contacts, id)
        }
        _ => Ok(()),
    }
}

fn may_abandon(transaction: &Transaction, releasing: &Allocation) -> bool {
    let Phase::Releasing(run, outcome) = &releasing.phase else { return false };
    let fleet = transaction.ledger().fleet();
    let mut left = run.unreleased_shares().filter_map(|share| fleet.node(share.node.as_str()));
    let may_be_whole = run.released.iter().all(Option::is_none);
    let repeats_unasked = outcome.requeue && outcome.ordered_in < run.epoch;
    left.all(|node| node.condition.lost || !node.condition.silent) && !(may_be_whole && repeats_unasked)
}
