//! A node knows more than a backup does. What it has stored wins, and no job is stopped or run again against that.

use std::collections::BTreeSet;

use berth_ledger::{Action, AllocationDiff, AllocationId, Change, EndState, Entry, Ledger, Phase, Share};
use berth_proto::v1;

use super::checker::Checker;
use super::history::{AtBackup, Attempt, Key, Restores, attempt_of, key_of};
use super::violation::Violation;
use crate::stats::Seen;

fn is_later(id: v1::AttemptId, than: Option<v1::AttemptId>) -> bool {
    than.is_some_and(|than| id.allocation == than.allocation && id.number > than.number)
}

impl Checker {
    pub fn at_backup(&self) -> AtBackup {
        AtBackup {
            writes: self.writes.clone(),
            promised: self.promised.clone(),
            recorded: self.restores.recorded.clone(),
        }
    }

    pub fn restored(&mut self, AtBackup { writes, promised, recorded }: AtBackup, ledger: Ledger) {
        self.writes.go_back_to(writes);
        self.writes.requeued.append(&mut self.restores.asked_about);
        (self.ledger, self.promised) = (ledger, promised);
        self.unopposed.clear();
        self.restores = Restores { recorded, asked_about: BTreeSet::new(), is_recovering: true };
    }

    pub fn is_recovering(&self) -> bool {
        self.restores.is_recovering
    }

    pub(super) fn note_recorded(&mut self, AllocationDiff { before, after }: &AllocationDiff, by_request: bool) {
        self.restores.recorded.insert(after.id, after.attempt);
        let was_held = before.as_ref().is_some_and(|before| before.held.is_some());
        // A cancel of a job that is being released for a requeue changes its outcome, and not its state.
        let is_decided = was_held
            || before
                .as_ref()
                .is_none_or(|before| before.state() != after.state() || before.outcome() != after.outcome());
        if by_request && is_decided && self.ledger.header().may_be_restored() {
            if was_held && after.held.is_none() && after.outcome().is_none() {
                self.check_hold_released(after.id, before.as_ref().map_or(0, |before| before.attempt));
            }
            self.restores.asked_about.insert(after.id);
            let epoch = self.ledger.header().epoch.0;
            for (&(id, its_epoch, _), attempt) in &mut self.attempts {
                let is_its_own = id == after.id || attempt.task.is_some_and(|task| task.array == after.id);
                attempt.overruled |= is_its_own && its_epoch < epoch;
                attempt.excused |= attempt.overruled;
            }
        }
    }

    /// Releasing a job's hold accepts a second run only if the nodes of the first have been given up.
    fn check_hold_released(&mut self, id: AllocationId, recorded: u32) {
        let is_awaited = |share: &Share| {
            let node = self.ledger.fleet().node(share.node.as_str());
            node.is_some_and(|node| node.condition.is_awaited_after_restore())
        };
        let overlooked = self
            .overlooked((id, self.ledger.header().epoch.0, recorded + 1))
            .find(|(_, attempt)| attempt.placement.shares.iter().any(is_awaited) && !self.disk_was_full);
        if let Some((&key, _)) = overlooked {
            self.violation(Violation::LaunchedTwice, format!("{id} is let go before its nodes have told of {key:?}"));
        }
    }

    /// True if the entry took the allocation's state from its nodes. That must be what really happened.
    pub(super) fn follow_recovery(&mut self, AllocationDiff { before, after }: &AllocationDiff, entry: &Entry) -> bool {
        let recovered = entry.changes.iter().find_map(|change| match change {
            Change::Recover { allocation, .. } if allocation.id == after.id => Some(allocation),
            _ => None,
        });
        let Some(new) = recovered else { return false };
        self.promised.remove(&new.id);
        let Some((key, run)) = key_of(new).zip(new.run()) else { return true };
        if self.attempts.get(&key).is_none_or(|attempt| !attempt.has_had_devices(&run.placement)) {
            self.violation(Violation::NotRecovered, format!("{key:?} is recovered, but never had those devices"));
            return true;
        }
        let attempt = self.attempt(key);
        (attempt.placement, attempt.last_step) = (run.placement.clone(), attempt.last_step.max(run.last_step));
        let replaced = before.as_ref().and_then(|before| key_of(before));
        self.stats.see(match new.outcome() {
            _ if replaced == Some(key) => Seen::LaterEndsRecovered,
            _ if new.work_lost => Seen::ForgottenWorkRecovered,
            Some(_) => Seen::ResultsRecovered,
            None => Seen::RunningAttemptsRecovered,
        });
        if let Some(outcome) = new.outcome() {
            self.follow(new, &Action::Stop(outcome.clone()), false);
            let attempt = &self.attempts[&key];
            let has_exited = matches!(new.phase, Phase::Ended { .. })
                && matches!(outcome.end_state, EndState::Completed | EndState::Failed);
            if has_exited && !attempt.excused && attempt.commands > 0 && run.exit != attempt.exit() {
                self.violation(Violation::NotRecovered, format!("{key:?} is recovered with the status {:?}", run.exit));
            }
        }
        true
    }

    /// The runs of earlier epochs that this attempt would repeat.
    fn overlooked(&self, (id, epoch, number): Key) -> impl Iterator<Item = (&Key, &Attempt)> {
        self.attempts_of(id).filter(move |&(&(_, earlier, its_number), attempt)| {
            earlier < epoch
                && its_number >= number
                && attempt.ran
                && !attempt.overruled
                && !self.nodes_of(attempt).any(|node| self.was_damaged_since(node, attempt.began))
        })
    }

    pub(super) fn check_rerun(&mut self, key @ (id, _, number): Key) {
        let overlooked = self.overlooked(key).next().map(|(key, _)| *key);
        if let Some(key) = overlooked.filter(|_| !self.writes.requeued.contains(&id)) {
            self.violation(Violation::LaunchedTwice, format!("{id}#{number} runs on a backup's word, after {key:?}"));
        }
    }

    /// `report` is what the node has stored.
    pub fn check_ends_are_kept(&mut self, orders: &v1::Orders, report: &v1::Report) {
        for stored in report.attempts.iter().filter(|stored| !stored.released) {
            let key = attempt_of(self.run_of(stored.id.unwrap_or_default().into()));
            let order = orders.assignments.iter().find(|order| order.id == stored.id && key.1 < orders.epoch);
            let Some((order, attempt)) = order.zip(self.attempts.get(&key)) else { continue };
            let is_cut = match order.stop {
                // Another has taken its place.
                true if orders.assignments.iter().filter_map(|other| other.id).any(|id| is_later(id, stored.id)) => {
                    false
                }
                true => {
                    attempt.commands == 0
                        && attempt.end_state == Some(EndState::Completed)
                        && stored.end_ms > self.ledger.header().time.millis() + 60_000
                }
                false => order.end_ms < stored.end_ms,
            };
            if is_cut && !attempt.preemptible && !self.is_damaged(attempt) {
                self.violation(Violation::Disturbed, format!("{key:?} is told to end sooner than its node has stored"));
            }
        }
    }

    /// Once every node is reconciled, the ledger has all that still runs, and the last attempt of all that it knew.
    pub fn check_recovery(&mut self) {
        let (fleet, header) = (self.ledger.fleet(), self.ledger.header());
        let is_reconciled = |name: &str| fleet.node(name).is_some_and(|node| !node.condition.unreconciled);
        if !self.is_recovering()
            || header.restored
            || !self.hardware.iter().all(|spec| is_reconciled(spec.name.as_str()))
        {
            return;
        }
        let is_missing = |&(&key, attempt): &(&Key, &Attempt)| {
            let (id, epoch, number) = key;
            let runs = self.nodes.iter().any(|node| node.live.keys().any(|(live, _)| attempt_of(*live) == key));
            let waits = |task: berth_ledger::ArrayTask| {
                self.ledger.allocation(task.array).is_some_and(|array| array.has_waiting_task(task.index))
            };
            let is_unknown = match self.restores.recorded.get(&id) {
                Some(&recorded) => attempt.ran && recorded < number,
                None => runs && attempt.end_state.is_none() || attempt.ran && attempt.task.is_some_and(waits),
            };
            epoch < header.epoch.0 && is_unknown && !attempt.overruled && (runs || !self.disk_was_full)
        };
        if let Some((&key, _)) = self.attempts.iter().find(is_missing) {
            self.violation(Violation::NotRecovered, format!("every node is reconciled, but the ledger lacks {key:?}"));
        }
        self.stats.see(Seen::RestoresChecked);
        self.restores.is_recovering = false;
    }
}
