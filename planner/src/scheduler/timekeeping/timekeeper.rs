//! Owns the leader's clock, and records in the ledger what becomes of it.

use berth_ledger::{Change, ClockCount, ClockState, Ledger, NodeName, Span, Time, Window};

use super::clock::LedgerClock;
use super::clock_step::make_up_for_step;
use super::samples::ClockSample;
use crate::error::SchedulerError;
use crate::scheduler::idempotency::{WriteContext, WriteResult, is_key_used, write_once};
use crate::scheduler::sessions::{LivenessTimeouts, NodeSessions};
use crate::scheduler::view::LedgerView;

/// A longer gap between entries is an outage. An idle cluster writes an entry each minute.
const MAX_FAILOVER_GAP: Span = Span::from_secs(120);

pub struct Timekeeper {
    clock: LedgerClock,
    /// The time between the last entry and the takeover.
    leaderless: Window,
    last_step: Window,
    resumed_at: Time,
}

/// Reading.
impl Timekeeper {
    pub fn new(ledger: &Ledger, sample: ClockSample, timeouts: LivenessTimeouts) -> Self {
        let clock = LedgerClock::resume(ledger, sample, timeouts);
        let now = clock.now();
        Self {
            clock,
            leaderless: Window { start: ledger.header().time, end: now },
            last_step: Window::starting(now, Span::ZERO),
            resumed_at: now,
        }
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// While the time is disputed, the decisions that it drives are paused.
    pub fn is_disputed(&self) -> bool {
        self.clock.state() == ClockState::Disputed
    }

    /// False while ledger time may have left out an outage.
    pub fn is_vouched_for(&self) -> bool {
        self.clock.is_vouched_for()
    }

    /// When decisions could last be made again: at the takeover, or after a freeze or a dispute.
    pub fn resumed_at(&self) -> Time {
        self.resumed_at
    }

    pub fn last_step(&self) -> Window {
        self.last_step
    }

    /// [`Time::MIN`] if this leader has seen no outage.
    pub fn end_of_last_outage(&self) -> Time {
        let outages = [self.leaderless, self.last_step].into_iter().filter(|gap| gap.length() > MAX_FAILOVER_GAP);
        outages.map(|outage| outage.end).fold(Time::MIN, Time::max)
    }
}

/// Each of these may move the clock, so each passes the new time on to the view.
impl Timekeeper {
    pub fn advance(&mut self, view: &mut LedgerView, sessions: &mut NodeSessions, sample: ClockSample) {
        self.clock.advance(sample);
        let was_frozen = sessions.advance(sample.monotonic);
        if was_frozen {
            self.resumed_at = self.now();
        }
        self.record_state(view, sessions);
    }

    /// Moves the clock, and nothing else.
    pub fn skip_to(&mut self, view: &mut LedgerView, sample: ClockSample) {
        self.clock.advance(sample);
        view.set_now(self.now());
    }

    pub fn record_node_count(
        &mut self,
        view: &mut LedgerView,
        sessions: &NodeSessions,
        node: &NodeName,
        count: Option<ClockCount>,
    ) {
        self.clock.record_node_count(node, count);
        self.record_state(view, sessions);
    }

    pub fn accept(
        &mut self,
        view: &mut LedgerView,
        sessions: &NodeSessions,
        write: &WriteContext,
    ) -> Result<WriteResult, SchedulerError> {
        // A retry must not accept a later jump.
        if !is_key_used(view.ledger(), write) {
            self.clock.accept();
            self.record_state(view, sessions);
        }
        write_once(view, write, |_| Ok(WriteResult::default()))
    }

    /// Makes an entry if the clock's state or offset has changed, or if it has stepped in a dispute.
    pub fn record_state(&mut self, view: &mut LedgerView, sessions: &NodeSessions) {
        view.set_now(self.now());
        let (state, offset, header) = (self.clock.state(), self.clock.offset(), view.ledger().header());
        let (has_new_state, has_new_offset) = (state != header.clock, offset != header.clock_offset);
        let step_in_dispute = self.clock.take_step().zip(header.disputed_since);
        if let Some((step, dispute_began)) = step_in_dispute {
            self.last_step = step;
            make_up_for_step(view, sessions, step, dispute_began);
        }
        if has_new_state {
            view.notify(state_notice(state, self.now()));
        }
        if has_new_state || has_new_offset || step_in_dispute.is_some() {
            self.resumed_at = self.now();
            view.decide_or_report(|transaction| {
                if has_new_offset {
                    transaction.apply(Change::SetClockOffset(offset))?;
                }
                transaction.apply(Change::SetClock(state))
            });
        }
    }
}

fn state_notice(state: ClockState, now: Time) -> String {
    match state {
        ClockState::Disputed => format!(
            "the controllers' clocks are far from ledger time ({now}) and nothing vouches for them, so decisions \
             that the time drives are paused; mend the clocks, or run `berth cluster accept-time`"
        ),
        ClockState::Trusted | ClockState::Ahead => "decisions that the time drives go on".to_owned(),
    }
}
