//! Decides which agent speaks for a node when there are two, as after a machine or its data folder was cloned.
//!
//! An agent's *instance* is its data folder in one boot. A restart keeps it. A reboot or a copy begins a new one, which
//! lists those that it came from. The ledger has the instance that was last admitted, so every leader judges alike.

use std::collections::BTreeMap;

use berth_ledger::{Action, Allocation, EndState, Kind, NodeName, Outcome, Phase, Step, Time};

use super::describe::edit_condition;
use crate::SchedulerError;
use crate::scheduler::lifecycle::stop::{release_without_record, retry_if_due, stop};
use crate::scheduler::{AttemptReport, Inventory, Scheduler};

/// A dead agent's last heartbeats can arrive after its successor's first, but not on this many occasions.
const PROOFS_OF_LIFE: u8 = 3;
const MAX_CHALLENGERS: usize = 256;

/// The agents that have asked for a session while another had it, by instance and incarnation.
#[derive(Default)]
pub(crate) struct Challengers(BTreeMap<(String, u64), Challenge>);

struct Challenge {
    last_try: Time,
    /// How often the session's agent was heard between two tries.
    proofs: u8,
}

impl Challengers {
    /// Notes a try. True once the session's agent has proved to be another, living process.
    fn note(&mut self, inventory: &Inventory, heard: Time, now: Time) -> bool {
        if self.0.len() >= MAX_CHALLENGERS {
            self.0.pop_last();
        }
        let challenge = self.0.entry((inventory.instance.clone(), inventory.incarnation));
        let challenge = challenge.or_insert(Challenge { last_try: now, proofs: 0 });
        challenge.proofs = challenge.proofs.saturating_add((heard > challenge.last_try).into());
        challenge.last_try = now;
        challenge.proofs >= PROOFS_OF_LIFE
    }
}

impl Scheduler {
    /// Refuses an agent that is not its node's. If it is a new instance, ends what the last one may have started.
    pub(crate) fn admit_agent(
        &mut self,
        inventory: &Inventory,
        attempts: &[AttemptReport],
    ) -> Result<(), SchedulerError> {
        let name = &inventory.spec.name;
        let Some(known) = self.ledger.fleet().node(name.as_str()).map(|node| node.condition.clone()) else {
            return Ok(());
        };
        // New hardware may take over the name of a node that is gone and runs nothing.
        let runs_nothing = |it: &Allocation| match it.submission.kind {
            Kind::Maintenance => true,
            Kind::Reservation if known.dead => true,
            _ => it.run().is_none(),
        };
        if known.silent && self.ledger.holders(name).all(|it| runs_nothing(it)) {
            return Ok(());
        }
        if known.machine != inventory.machine {
            self.note_clash(name, format!("a second agent, at {}, was refused", inventory.address));
            return Err(SchedulerError::NameTaken(name.clone()));
        }
        let is_same = known.instance == inventory.instance;
        if is_same && known.instance.is_empty() {
            return Ok(());
        }
        let is_new = !is_same && !known.instance.is_empty() && !inventory.instance.is_empty();
        if is_new && !inventory.earlier_instances.contains(&known.instance) {
            return Err(self.refuse_clone(inventory, known.address));
        }
        let (is_connected, heard, now) =
            (self.contacts.is_connected(name), self.contacts.last_heard(name), self.contacts.now());
        let may_be_searching = self.contacts.may_be_reconnecting(name);
        match self.contacts.session_mut(name) {
            Some(session) if is_connected || is_new && session.open => {
                return Err(match heard.is_some_and(|heard| session.challengers.note(inventory, heard, now)) {
                    true => self.refuse_clone(inventory, known.address),
                    false => SchedulerError::SessionInUse(name.clone()),
                });
            }
            None if is_new && may_be_searching => {
                return Err(SchedulerError::SessionInUse(name.clone()));
            }
            _ => {}
        }
        if is_new { self.end_unrecorded_work(name, attempts) } else { Ok(()) }
    }

    fn refuse_clone(&mut self, clone: &Inventory, address: String) -> SchedulerError {
        let node = clone.spec.name.clone();
        self.note_clash(&node, format!("a second agent with a cloned data folder, at {}, was refused", clone.address));
        SchedulerError::ClonedAgent { node, address }
    }

    /// Only the first is kept, since a refused agent's unit starts it again every second.
    fn note_clash(&mut self, name: &NodeName, clash: String) {
        if self.ledger.fleet().node(name.as_str()).is_some_and(|node| node.condition.clash.is_none()) {
            self.notices.push(format!("two agents claim node {name}: {clash:?}"));
            self.decide_or_report(|transaction, _| edit_condition(transaction, name, |it| it.clash = Some(clash)));
        }
    }

    /// A reboot looks just like an old copy of the folder, whose original may have launched what the copy never saw.
    fn end_unrecorded_work(&mut self, node: &NodeName, attempts: &[AttemptReport]) -> Result<(), SchedulerError> {
        let epoch = self.ledger.header().epoch;
        // An attempt from before a restore is never launched again in any case.
        let runs = |holder: &Allocation| matches!(&holder.phase, Phase::Running(run) if run.epoch == epoch);
        for id in Vec::from_iter(self.ledger.holders(node).map(|holder| holder.id)) {
            let Some(holder) = self.ledger.allocation(id).filter(|holder| runs(holder)).cloned() else { continue };
            let report = attempts.iter().find(|report| report.allocation == id && report.is_about(&holder));
            let is_unrecorded = |step: &Step| {
                step.tasks.iter().any(|(name, _)| name == node)
                    && report.is_none_or(|report| !report.steps.contains_key(&step.number))
            };
            self.decide(|transaction, contacts| {
                if !holder.main_step().is_some_and(|main| is_unrecorded(&main)) {
                    let steps = holder.run().into_iter().flat_map(|run| &run.steps);
                    let mut unrecorded = steps.filter(|step| !step.cancelled && is_unrecorded(step));
                    return unrecorded
                        .try_for_each(|step| transaction.update(id, Action::CancelStep { number: step.number }));
                }
                let reason = format!("node {node} rebooted or was cloned, and has no record of whether it ran");
                stop(transaction, contacts, id, Outcome::new(EndState::NodeFail, reason))?;
                // The node would report that nothing ran, and the job would then be tried again.
                if let Phase::Releasing(run, _) = &transaction.ledger().live(id)?.phase
                    && run.unreleased_shares().any(|share| share.node == *node)
                {
                    transaction.update(id, release_without_record(node, run))?;
                    retry_if_due(transaction, id)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
