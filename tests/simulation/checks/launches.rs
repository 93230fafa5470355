//! G5, from the tasks that really run, and what each node has been through.

use berth_agent::reconciler::AttemptKey;

use super::checker::Checker;
use super::history::{Attempt, Key, attempt_of};
use super::violation::Violation;
use crate::node::NodeEvent;
use crate::stats::Seen;
use crate::time::Millis;

/// An agent that can reach the leader again has done so within this time.
const TIME_TO_RECONNECT: Millis = 4500;

impl Checker {
    pub fn damage(&mut self, node: usize, until: Millis) {
        self.nodes[node].damaged_until = self.nodes[node].damaged_until.max(Some(until));
    }

    pub fn cut_off(&mut self, node: usize, until: Millis) {
        self.nodes[node].cut_off_until = self.nodes[node].cut_off_until.max(Some(until));
    }

    pub fn delay(&mut self, node: usize, until: Millis) {
        self.nodes[node].delayed_until = self.nodes[node].delayed_until.max(Some(until));
    }

    pub(super) fn was_recently_delayed(&self, node: usize) -> bool {
        self.nodes[node].delayed_until.is_some_and(|until| until + TIME_TO_RECONNECT >= self.decided)
    }

    pub(super) fn was_recently_cut_off(&self, node: usize) -> bool {
        self.nodes[node].cut_off_until.is_some_and(|until| until + TIME_TO_RECONNECT >= self.decided)
    }

    /// Work that the ledger has given up on counts as damage for as long as it runs.
    pub(super) fn was_damaged_since(&self, node: usize, time: Millis) -> bool {
        let history = &self.nodes[node];
        history.damaged_until >= Some(time) || history.live.keys().any(|(key, _)| self.is_abandoned(*key))
    }

    pub(super) fn has_launched(&self, node: usize, attempt: Key) -> bool {
        self.nodes[node].launched.iter().any(|&(key, step)| (attempt_of(key), step) == (attempt, 0))
    }

    fn is_abandoned(&self, key: AttemptKey) -> bool {
        self.attempts.get(&attempt_of(key)).is_some_and(|attempt| attempt.abandoned)
    }

    /// A reservation has one run, however many attempts its nodes are given.
    pub(super) fn run_of(&self, key: AttemptKey) -> AttemptKey {
        let first = AttemptKey { number: 1, ..key };
        if self.attempts.get(&attempt_of(first)).is_some_and(|attempt| attempt.is_reservation) { first } else { key }
    }

    pub fn on_node_event(&mut self, node: usize, node_event: NodeEvent) {
        match node_event {
            NodeEvent::Launched { attempt, step, gpus } => self.launched(node, self.run_of(attempt), step, gpus),
            NodeEvent::Ended { attempt, step, ending } => {
                let attempt = self.run_of(attempt);
                self.nodes[node].live.remove(&(attempt, step));
                if self.is_abandoned(attempt) {
                    self.damage(node, self.now);
                }
                self.check_task_ending(attempt_of(attempt), step, ending);
            }
            NodeEvent::Hazard(_) => {}
        }
    }

    fn launched(&mut self, node: usize, key: AttemptKey, step: u32, gpus: Vec<String>) {
        let (id, epoch, number) = attempt_of(key);
        let what = || format!("step {step} of {id}#{number} on n{node}");
        self.stats.see(if step == 0 { Seen::JobTasksLaunched } else { Seen::ExecTasksLaunched });
        let shares_a_gpu = |theirs: &Vec<String>| theirs.iter().any(|gpu| gpus.contains(gpu));
        let is_inside = |job, reservation: AttemptKey| {
            self.attempts.get(&attempt_of(job)).is_some_and(|job| job.within == Some(attempt_of(reservation).0))
        };
        let is_apart = |other| other != key && !is_inside(key, other) && !is_inside(other, key);
        let rival = self.nodes[node].live.iter().find(|((other, _), theirs)| is_apart(*other) && shares_a_gpu(theirs));
        if let Some(((other, _), _)) = rival {
            self.violation(Violation::SharedGpu, format!("{} joins {}#{}", what(), other.allocation, other.number));
        }
        if !self.nodes[node].launched.insert((key, step)) {
            self.violation(Violation::LaunchedTwice, what());
        }
        let has_run =
            |(other, attempt): (&Key, &Attempt)| *other != (id, epoch, number) && attempt.ran && !attempt.may_repeat;
        if step == 0 {
            self.check_rerun(attempt_of(key));
        }
        if step == 0
            && !self.writes.requeued.contains(&id)
            && !self.restores.was_asked_about(id)
            && self.attempts_of(id).any(has_run)
        {
            self.violation(Violation::LaunchedTwice, format!("{} is a second run that nobody asked for", what()));
        }
        match self
            .attempts
            .get_mut(&(id, epoch, number))
            .filter(|attempt| attempt.allows(&self.hardware[node].name, step, &gpus))
        {
            Some(attempt) => attempt.ran |= step == 0,
            None => self.violation(Violation::UncommittedLaunch, what()),
        }
        self.nodes[node].live.insert((key, step), gpus);
    }
}
