//! The leader's mind: requests, reports and the passing of time go in, and ledger entries come out.
//!
//! It decides against its own view, which is the committed ledger plus its entries in flight. Drop it when the
//! leadership ends or an entry fails, and make a new one from what was committed.

pub mod admin;
mod backfill;
mod idempotency;
mod launches;
pub mod lifecycle;
pub mod liveness;
mod preemption;
mod queue;
mod recovery;
mod rehearsal;
mod repair;
mod requests;
mod reservations;
pub mod sessions;
pub(crate) mod timekeeping;
mod waiting;
mod windows;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use admin::nodes::NodeOperation;
pub(crate) use admin::policy::partitions_under;
use backfill::Pass;
use berth_ledger::{
    Action, Allocation, AllocationDiff, AllocationId, Applied, ApplyError, Change, Entry, JobHold, Ledger, NodeName,
    Phase, Span, Time, Transaction, Window,
};
pub(crate) use lifecycle::renewals::lost_hardware;
pub use lifecycle::stop::{AttemptReport, Ending, EndingCause, ExitReport};
pub use liveness::describe::Inventory;
use preemption::Reprieves;
use queue::Queue;
use recovery::Recovery;
pub use recovery::RunRecord;
pub use requests::requeue::RequeueInput;
pub use requests::{WriteContext, WriteResult};
use sessions::silence::NodeSessions;

use crate::ClockSample;
use timekeeping::clock::LedgerClock;

/// How often slow matters are looked at: silence, broken hardware, launches that never came.
const ROUND_INTERVAL: Span = Span::from_millis(500);
/// Also bounds how far the last entry's time lags on an idle cluster.
const PRUNE_INTERVAL: Span = Span::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct LivenessTimeouts {
    /// A node unheard for this long is silent.
    pub silent_after: Span,
    /// A node unheard for this long is lost.
    pub dead_after: Span,
    /// After a longer gap in the ledger's time, an operator must accept the new time.
    pub max_outage: Span,
}

impl LivenessTimeouts {
    /// A large fleet beats more slowly, to spare the leader. A node still has five tries before it is silent.
    pub fn heartbeat_interval(self, agents: usize) -> Span {
        const HEARTBEATS_A_SECOND: u64 = 4000;
        let longest = (self.silent_after.millis() / 5).clamp(1000, 5000);
        Span::from_millis((agents as u64 * 1000 / HEARTBEATS_A_SECOND).clamp(1000, longest))
    }

    /// Over which agents that lose their session dial again. Even the last is back before its node would be silent.
    pub fn reconnect_spread(self, agents: usize) -> Span {
        /// What a new leader is asked to take in. Each needs a TLS handshake.
        const SESSIONS_A_SECOND: u64 = 1000;
        /// An agent waits 2 s for a late answer, and then has to connect.
        const LOST_MS: u64 = 2500;
        let widest = self.silent_after.millis().saturating_sub(self.heartbeat_interval(agents).millis() + LOST_MS);
        Span::from_millis(widest.min(agents as u64 * 1000 / SESSIONS_A_SECOND))
    }
}

impl Default for LivenessTimeouts {
    fn default() -> Self {
        Self { silent_after: Span::from_secs(15), dead_after: Span::from_secs(300), max_outage: Span::from_days(14) }
    }
}

pub struct Scheduler {
    ledger: Ledger,
    outbox: Vec<Entry>,
    notices: Vec<String>,
    clock: LedgerClock,
    last_step: Window,
    contacts: NodeSessions,
    recovery: Recovery,
    /// When decisions could last be made again: at the takeover, or after a freeze or a pause.
    resumed: Time,
    /// Allocations with a report that has not been acted on.
    reported: BTreeSet<AllocationId>,
    /// Jobs whose launch the ledger awaits.
    launching: BTreeSet<AllocationId>,
    reprieves: Reprieves,
    /// Those that are running.
    reservations: BTreeSet<AllocationId>,
    /// Nodes that may have bookings which no longer fit them.
    troubled: BTreeSet<NodeName>,
    /// Allocations with one plan refused by `apply`.
    refused_once: BTreeSet<AllocationId>,
    queue: Queue,
    /// Queued allocations whose dependencies, deadline or reservation may have changed.
    to_review: BTreeSet<AllocationId>,
    /// When queued allocations can no longer meet their deadlines.
    last_starts: BTreeSet<(Time, AllocationId)>,
    /// The time between the last entry and the takeover.
    leaderless: Window,
    capacity_freed: bool,
    /// Something joined the queue, or there is room within the bounds.
    queue_moved: bool,
    pass: Option<Pass>,
    next_round: Time,
    next_forget: Time,
}

impl Scheduler {
    /// `ledger` must have the whole log applied. `entropy` sets a new epoch apart, if one is needed.
    pub fn take_over(ledger: Ledger, moment: ClockSample, timers: LivenessTimeouts, entropy: u16) -> Self {
        let clock = LedgerClock::resume(&ledger, moment, timers);
        let now = clock.now();
        let mut scheduler = Self {
            contacts: NodeSessions::new(&ledger, moment.monotonic, timers),
            troubled: ledger.fleet().nodes().map(|node| node.spec.name.clone()).collect(),
            leaderless: Window { start: ledger.header().time, end: now },
            ledger,
            recovery: Recovery::default(),
            outbox: Vec::new(),
            notices: Vec::new(),
            clock,
            last_step: Window::starting(now, Span::ZERO),
            resumed: now,
            reported: BTreeSet::new(),
            launching: BTreeSet::new(),
            reprieves: Reprieves::default(),
            reservations: BTreeSet::new(),
            refused_once: BTreeSet::new(),
            queue: Queue::default(),
            to_review: BTreeSet::new(),
            last_starts: BTreeSet::new(),
            capacity_freed: true,
            queue_moved: false,
            pass: None,
            next_round: now,
            // By the clock, so that failovers do not put it off.
            next_forget: now + PRUNE_INTERVAL
                - Span::from_millis(now.millis().unsigned_abs() % PRUNE_INTERVAL.millis()),
        };
        let started = scheduler.ledger.started_by_end().iter().filter_map(|&(_, id)| scheduler.ledger.allocation(id));
        Vec::from_iter(started.cloned()).iter().for_each(|started| scheduler.note_run(started));
        scheduler.begin_epoch_if_new(moment, entropy);
        scheduler.record_clock_state();
        scheduler.review_all();
        scheduler
    }

    /// Call it before each batch of inputs.
    pub fn advance(&mut self, moment: ClockSample) {
        self.clock.advance(moment);
        if self.contacts.advance(moment.monotonic) {
            self.resumed = self.now();
        }
        self.record_clock_state();
    }

    /// Makes the decisions that the inputs and the time call for. Returns how soon to call it again without input.
    pub fn tick(&mut self) -> Span {
        let now = self.now();
        let round = self.next_round <= now;
        self.reconcile_nodes(round);
        while let Some(id) = self.reported.pop_first() {
            self.act_on_reports(id);
        }
        if round {
            self.next_round = now + ROUND_INTERVAL;
            self.mark_silent_nodes();
            self.give_up_on_lost_nodes();
            self.end_failed_launches();
            self.renew_lost_reservations();
            self.move_bookings_off_troubled_nodes();
        }
        if !self.is_paused() {
            self.close_windows();
            self.open_windows(round);
            self.forget_the_old();
        } else if self.clock.is_vouched_for() {
            self.open_windows(round);
        }
        if round && !self.is_paused() {
            self.release_unused_reservations();
        }
        self.review_waiting();
        let may_reprieve_more = self.grant_reprieves();
        // Fair order needs the whole queue.
        if self.to_review.is_empty() {
            self.pull_forward();
        }
        let has_more = may_reprieve_more || !self.to_review.is_empty() || !self.reported.is_empty();
        if has_more || self.pass.is_some() || self.capacity_freed || self.queue_moved {
            return Span::ZERO;
        }
        self.next_window_edge().map_or(self.next_round, |edge| edge.min(self.next_round)).since(now)
    }

    /// The entries decided since the last call, to be committed in order.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.outbox)
    }

    /// Events that an operator should see in the log.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// The view: it includes entries that may never commit.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Where the view has a copy of this committed allocation, it keeps the original instead.
    pub fn share_committed(&mut self, committed: &Arc<Allocation>) {
        self.ledger.share_allocation(committed);
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    fn forget_the_old(&mut self) {
        let now = self.now();
        if self.next_forget <= now {
            let berth_ledger::Policy { history, key_lifetime, .. } = *self.ledger.policy();
            self.next_forget = now + PRUNE_INTERVAL.min(Span::from_millis(key_lifetime.millis() / 4));
            // The horizon moves on with the time, and so do the first starts that queued requests allow.
            self.capacity_freed |= !self.queue.is_empty();
            let forget = Change::Prune { keys_before: now - key_lifetime, history_before: now - history };
            self.decide_or_report(|transaction, _| transaction.apply(forget));
        }
    }

    /// Makes one entry of what `build` does, or undoes it all if that fails.
    fn decide<T, E: From<ApplyError>>(
        &mut self,
        build: impl FnOnce(&mut Transaction, &NodeSessions) -> Result<T, E>,
    ) -> Result<T, E> {
        self.decide_at(self.clock.now(), build)
    }

    fn decide_at<T, E: From<ApplyError>>(
        &mut self,
        time: Time,
        build: impl FnOnce(&mut Transaction, &NodeSessions) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.ledger.begin(time)?;
        let result = build(&mut transaction, &self.contacts)?;
        let (entry, applied) = transaction.commit()?;
        if !entry.changes.is_empty() {
            self.outbox.push(entry);
            self.follow_up(applied);
        }
        Ok(result)
    }

    /// For the leader's own decisions, where a refusal is a fault in the planner and there is no caller to tell.
    fn decide_or_report(&mut self, build: impl FnOnce(&mut Transaction, &NodeSessions) -> Result<(), ApplyError>) {
        if let Err(refusal) = self.decide(build) {
            self.notices.push(format!("the ledger refused a decision: {refusal}"));
        }
    }

    /// A plan that `apply` refuses twice would be refused for ever, so its request is set aside.
    fn plan_refused(&mut self, id: AllocationId, refusal: &ApplyError) {
        self.notices.push(format!("the ledger refused the plan for allocation {id}: {refusal}"));
        self.capacity_freed = true;
        if !self.refused_once.insert(id) {
            self.refused_once.remove(&id);
            let reason = format!("the ledger refused its plan twice ({refusal})");
            self.decide_or_report(|transaction, _| transaction.update(id, Action::Hold(JobHold::new(reason))));
        }
    }

    fn note_run(&mut self, allocation: &Allocation) {
        self.reprieves.note(allocation);
        for (set, is_member) in [
            (&mut self.launching, launches::awaits_launch(allocation)),
            (&mut self.reservations, lifecycle::renewals::running_reservation(allocation).is_some()),
        ] {
            let _ = if is_member { set.insert(allocation.id) } else { set.remove(&allocation.id) };
        }
    }

    fn follow_up(&mut self, applied: Applied) {
        self.note_waiting(&applied);
        for AllocationDiff { before, after } in &applied.allocations {
            self.recovery.note_revised(&self.ledger, after);
            let held_before = before.as_ref().filter(|before| before.placement().is_some());
            let let_go = before.as_ref().is_some_and(|before| before.held.is_some()) && after.held.is_none();
            self.capacity_freed |= let_go
                || match (held_before, &after.phase) {
                    (Some(_), Phase::Queued | Phase::Releasing(..) | Phase::Ended { .. }) => true,
                    (Some(before), _) => before.placement() != after.placement(),
                    (None, _) => false,
                };
            self.note_run(after);
        }
        for name in applied.nodes {
            self.capacity_freed = true;
            let fleet = self.ledger.fleet();
            let gpus = fleet.node(name.as_str()).into_iter().flat_map(|node| &node.spec.gpus);
            self.troubled.extend(gpus.flat_map(|gpu| fleet.nodes_with_gpu(&gpu.uuid)).cloned());
            self.troubled.insert(name);
        }
    }
}
