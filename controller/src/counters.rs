//! Counters and histograms that are updated as things happen. `metrics` reads them for each scrape.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_daemon::metrics::Scrape;
use berth_ledger::{AllocationDiff, EndState, ExceptionCause, State};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

const END_STATES: [EndState; 6] = [
    EndState::Completed,
    EndState::Failed,
    EndState::Cancelled,
    EndState::Timeout,
    EndState::OutOfMemory,
    EndState::NodeFail,
];
const CAUSES: [ExceptionCause; 4] =
    [ExceptionCause::LostHardware, ExceptionCause::LateHandover, ExceptionCause::Outage, ExceptionCause::OperatorOrder];
const WAIT_BUCKETS: [f64; 10] = [1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 43_200.0, 86_400.0, 604_800.0];

type CounterFamily = Family<[(&'static str, String); 1], Counter>;

pub struct Counters {
    /// Changes are counted only while this controller leads, so that a sum over the group has each once, and a replayed
    /// log adds none.
    pub leading: AtomicBool,
    pub sync_seconds: Histogram,
    pub write_seconds: Histogram,
    pub turn_seconds: Histogram,
    pub refused_plans: Counter,
    pub agent_sessions: Gauge,
    submitted: Counter,
    wait_seconds: Histogram,
    ended: CounterFamily,
    exceptions: CounterFamily,
}

fn end_state_label(end_state: EndState) -> [(&'static str, String); 1] {
    [("state", State::Ended(end_state).to_string())]
}

fn cause_label(cause: ExceptionCause) -> [(&'static str, String); 1] {
    let word = match cause {
        ExceptionCause::LostHardware => "lost_hardware",
        ExceptionCause::LateHandover => "late_handover",
        ExceptionCause::Outage => "outage",
        ExceptionCause::OperatorOrder => "operator_order",
    };
    [("cause", word.to_owned())]
}

/// Creates each series at zero, since Prometheus sees no increase in one that first appears at 1.
fn from_zero(labels: &[[(&'static str, String); 1]]) -> CounterFamily {
    let family = CounterFamily::default();
    labels.iter().for_each(|label| drop(family.get_or_create(label)));
    family
}

impl Default for Counters {
    fn default() -> Self {
        let durations = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Self {
            leading: false.into(),
            sync_seconds: durations(),
            write_seconds: durations(),
            turn_seconds: durations(),
            refused_plans: Counter::default(),
            agent_sessions: Gauge::default(),
            submitted: Counter::default(),
            wait_seconds: Histogram::new(WAIT_BUCKETS),
            ended: from_zero(&END_STATES.map(end_state_label)),
            exceptions: from_zero(&CAUSES.map(cause_label)),
        }
    }
}

impl Counters {
    pub fn count(&self, AllocationDiff { before, after }: &AllocationDiff) {
        if !self.leading.load(Ordering::Relaxed) {
            return;
        }
        if before.as_ref().map(|before| before.state()) != Some(after.state()) {
            let (allocation, state, user) = (after.id.0, after.state(), &after.submission.user);
            tracing::debug!(target: "allocations", allocation, %user, %state, "allocation {allocation} is {state}");
        }
        if before.is_none() {
            self.submitted.inc();
        }
        let had_started = before.as_ref().is_some_and(|before| before.attempt > 0);
        if let Some(run) = after.run().filter(|_| !had_started && !after.submission.is_fixed()) {
            self.wait_seconds.observe(run.started.since(after.submitted).millis() as f64 / 1000.0);
        }
        if let State::Ended(end_state) = after.state() {
            self.ended.get_or_create(&end_state_label(end_state)).inc();
        }
        let known = before.as_ref().map_or(&[][..], |before| &before.exceptions);
        for exception in after.exceptions.iter().filter(|exception| !known.contains(exception)) {
            self.exceptions.get_or_create(&cause_label(exception.cause)).inc();
        }
    }

    pub fn report(&self, scrape: &mut Scrape) {
        scrape.add("store_sync_seconds", "Each sync of the log to disk", self.sync_seconds.clone());
        scrape.add("write_seconds", "From a write's arrival at the leader to its commit", self.write_seconds.clone());
        scrape.add("scheduler_turn_seconds", "Each turn of the scheduler's thread", self.turn_seconds.clone());
        scrape.add("refused_plans", "Committed plans that the ledger refused", self.refused_plans.clone());
        scrape.add("agent_sessions", "Agents' sessions that this controller holds", self.agent_sessions.clone());
        scrape.add("allocations_submitted", "Allocations made while it led", self.submitted.clone());
        scrape.add("allocations_ended", "Allocations that ended while it led", self.ended.clone());
        scrape.add("job_wait_seconds", "From a flexible job's submission to its start", self.wait_seconds.clone());
        scrape.add("promise_exceptions", "Promised starts that could not be kept", self.exceptions.clone());
    }
}
