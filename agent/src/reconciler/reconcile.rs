//! The reconciler, which brings this node's attempts in line with the leader's latest orders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use super::attempt::{Attempt, DeviceConflict};
use super::machine::{GpuFaults, Machine};
use super::quarantine::Quarantine;
use super::record::{AttemptKey, AttemptRecord, OrdersVersion, never_ran};

/// The longest time between two passes.
const MAX_IDLE: Duration = Duration::from_secs(1);

/// What the agent tells the leader about its jobs and its faults.
#[derive(Clone, Default, PartialEq)]
pub struct NodeStatus {
    pub report: v1::Report,
    pub quarantined: GpuFaults,
    /// Why the whole node takes no new work.
    pub fault: Option<String>,
}

pub struct Reconciler {
    latest_orders: OrdersVersion,
    /// The version that a restarted agent would find on disk.
    stored_orders: OrdersVersion,
    attempts: BTreeMap<AttemptKey, Attempt>,
    /// How many attempts have been ordered since the agent started, which numbers them.
    arrivals: u64,
    quarantine: Quarantine,
    /// Set while a restored ledger asks what has happened here since its backup.
    results: Option<Vec<v1::AttemptReport>>,
}

impl Reconciler {
    /// Starts from what an earlier agent stored. On a new node that is the default version, and no records.
    pub fn restore(
        version: OrdersVersion,
        records: impl IntoIterator<Item = AttemptRecord>,
        now: Duration,
        machine: &mut impl Machine,
    ) -> Self {
        let attempts = records.into_iter().map(|record| (record.key(), Attempt::restore(record, now, machine)));
        let attempts: BTreeMap<_, _> = attempts.collect();
        let latest_orders = attempts.values().map(|attempt| attempt.orders_version).fold(version, OrdersVersion::max);
        Self {
            latest_orders,
            stored_orders: version,
            attempts,
            arrivals: 0,
            quarantine: Quarantine::default(),
            results: None,
        }
    }

    /// Takes in orders. `asked` is when the heartbeat that they answer was sent.
    pub fn apply_orders(&mut self, orders: v1::Orders, asked: Duration, machine: &mut impl Machine) {
        let version = OrdersVersion { epoch: orders.epoch, index: orders.index };
        if version < self.latest_orders {
            return;
        }
        // Results are read from disk only once in each epoch.
        let known = self.results.take().filter(|_| version.epoch == self.latest_orders.epoch);
        self.results = orders.results_request.map(|request| {
            let wanted = Vec::from_iter(request.attempts.into_iter().map(AttemptKey::from));
            known.unwrap_or_else(|| machine.results(version.epoch, &wanted))
        });
        self.latest_orders = version;
        if self.stored_orders.epoch < version.epoch {
            self.persist_orders_version(machine);
        }
        let mut listed = BTreeSet::new();
        for assignment in orders.assignments {
            let Some(key) = assignment.id.map(AttemptKey::from) else { continue };
            listed.insert(key);
            // An attempt without steps gets no record, so only the stored version keeps older orders from reviving it.
            if assignment.stop && assignment.steps.is_empty() {
                self.persist_orders_version(machine);
            }
            let attempt = self.attempts.entry(key).or_insert_with(|| {
                self.arrivals += 1;
                Attempt::new(&assignment, self.arrivals)
            });
            attempt.apply_assignment(assignment, version, asked);
        }
        for (key, attempt) in self.attempts.iter_mut().filter(|(key, _)| !listed.contains(key)) {
            attempt.listed = false;
            // A restored ledger does not know all jobs of earlier epochs, so those run on although it omits them.
            if key.epoch >= version.epoch {
                attempt.close(never_ran(Cause::Stopped, ""));
            }
        }
    }

    /// Ends each launched attempt that holds a GPU for which `loss` gives a reason.
    pub fn end_on_lost_gpus(&mut self, loss: impl Fn(&str) -> Option<String>) {
        self.attempts.values_mut().for_each(|attempt| attempt.end_if_lost(&loss));
    }

    /// Returns the user's newest attempt, and has it launched even if it has no step, so that a login can join it.
    pub fn open_to_login(&mut self, user: &str, now: Duration) -> Option<AttemptKey> {
        self.attempts.iter_mut().rev().find_map(|(key, attempt)| attempt.open_to_login(user, now).then_some(*key))
    }

    /// Does all that can be done now. Call it again by the time returned, and whenever something has happened on the
    /// machine.
    pub fn reconcile(&mut self, now: Duration, machine: &mut impl Machine) -> Duration {
        let mut next_pass = now + MAX_IDLE;
        // Releases come first, so that their devices can be handed on in the same pass.
        for attempt in self.attempts.values_mut() {
            attempt.update(now, machine);
        }
        let ready = self.attempts.iter().filter(|(_, attempt)| attempt.can_start(now)).map(|(key, _)| *key);
        for key in ready.collect::<Vec<_>>() {
            let conflict = self.find_conflict(&self.attempts[&key]);
            if let Some(attempt) = self.attempts.get_mut(&key) {
                attempt.start(now, conflict, &mut self.quarantine, machine);
            }
        }
        for attempt in self.attempts.values_mut() {
            attempt.send_instructions(machine);
            if let Some(wakeup) = attempt.next_wakeup(now) {
                next_pass = next_pass.min(wakeup);
            }
        }
        self.forget_finished(machine);
        let in_use = |gpu: &String| self.attempts.values().any(|attempt| attempt.runs_on(gpu));
        self.quarantine.probe(now, in_use, machine);
        next_pass
    }

    /// The caller adds the faults that only the machine knows of.
    pub fn status(&self) -> NodeStatus {
        NodeStatus { report: self.report(), quarantined: self.quarantined(), fault: None }
    }

    pub fn report(&self) -> v1::Report {
        let attempts = self.attempts.iter().map(|(key, attempt)| attempt.report(self.is_wanted_for_restore(key)));
        let results_epoch = if self.results.is_some() { self.latest_orders.epoch } else { 0 };
        v1::Report {
            attempts: attempts.collect(),
            results_epoch: Some(results_epoch),
            results: self.results.clone().unwrap_or_default(),
        }
    }

    fn is_wanted_for_restore(&self, attempt: &AttemptKey) -> bool {
        self.results.is_some() && attempt.epoch < self.latest_orders.epoch
    }

    /// The GPUs that the gate has put out of service.
    pub fn quarantined(&self) -> GpuFaults {
        self.quarantine.reasons()
    }

    fn find_conflict(&self, attempt: &Attempt) -> Option<DeviceConflict> {
        self.attempts.values().find_map(|other| other.conflict_with(attempt))
    }

    /// Drops what has ended and the orders no longer list. Their version is stored first, or older orders could start
    /// the same work again after a restart.
    fn forget_finished(&mut self, machine: &mut impl Machine) {
        let is_finished = |key, attempt: &Attempt| attempt.can_be_forgotten() && !self.is_wanted_for_restore(key);
        let finished: Vec<_> =
            self.attempts.iter().filter(|&(key, attempt)| is_finished(key, attempt)).map(|(key, _)| *key).collect();
        let has_work = !finished.is_empty() || self.attempts.values().any(Attempt::has_steps_to_forget);
        if !has_work || !self.persist_orders_version(machine) {
            return;
        }
        for (key, attempt) in self.attempts.extract_if(.., |key, _| finished.contains(key)) {
            machine.forget(key, attempt.report(true));
        }
        self.attempts.values_mut().for_each(Attempt::forget_finished_steps);
    }

    /// Stores the version of the latest orders. True if it is on disk, so that a restarted agent would ignore older
    /// ones.
    fn persist_orders_version(&mut self, machine: &mut impl Machine) -> bool {
        if self.stored_orders < self.latest_orders && machine.store_orders_version(self.latest_orders).is_ok() {
            self.stored_orders = self.latest_orders;
        }
        self.stored_orders == self.latest_orders
    }
}
