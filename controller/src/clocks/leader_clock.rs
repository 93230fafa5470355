//! Ledger time as the leader's last turn left it, which other threads extrapolate without asking the scheduler.

use berth_ledger::{ClockCount, ClockOffset, ClockState, Epoch, Span, Time, Window};
use berth_planner::Scheduler;

use crate::schema::peer::LeaderTime;

/// The leader takes a turn at least twice a second, so this long without one is a fault.
const STALL_TIMEOUT: Span = Span::from_secs(10);

#[derive(Clone, Copy)]
pub struct LeaderClock {
    /// Ledger time.
    pub now: Time,
    pub epoch: Epoch,
    pub disputed: bool,
    pub offset: ClockOffset,
    /// What ledger time last stepped over, at the end of a dispute.
    pub last_step: Window,
    /// What the monotonic clock read at `now`, and at the start of the last turn.
    monotonic: Time,
    last_turn: Time,
}

impl LeaderClock {
    /// `monotonic` is the reading that the scheduler was last advanced to.
    pub(crate) fn new(scheduler: &Scheduler, monotonic: Time) -> Self {
        let header = scheduler.ledger().header();
        Self {
            now: scheduler.now(),
            epoch: header.epoch,
            disputed: header.clock == ClockState::Disputed,
            offset: header.clock_offset,
            last_step: scheduler.last_clock_step(),
            monotonic,
            last_turn: monotonic,
        }
    }

    /// Another controller's clock, which is taken to read `now` when this one's monotonic clock reads `monotonic`.
    pub(crate) fn relayed(time: LeaderTime, now: Time, monotonic: Time) -> Self {
        let (start, end) = (Time::from_millis(time.last_step_start), Time::from_millis(time.last_step_end));
        Self {
            now,
            epoch: Epoch(time.epoch),
            disputed: time.disputed,
            offset: time.offset.unwrap_or_default().into(),
            last_step: Window { start, end },
            monotonic,
            last_turn: monotonic,
        }
    }

    /// The same clock, at a later reading of the monotonic one.
    pub fn advanced_to(self, monotonic: Time) -> Self {
        Self { now: self.now + monotonic.since(self.monotonic), monotonic, ..self }
    }

    /// What other machines count on from. A disputed time may have left out an outage, so it gives nothing.
    pub fn count(self) -> Option<ClockCount> {
        (!self.disputed).then_some(ClockCount { epoch: self.epoch, synced_at: self.now, elapsed: Span::ZERO })
    }

    pub fn is_stalled(self) -> bool {
        self.monotonic.since(self.last_turn) > STALL_TIMEOUT
    }
}

impl From<LeaderClock> for LeaderTime {
    fn from(LeaderClock { now, epoch, disputed, offset, last_step, .. }: LeaderClock) -> Self {
        let (last_step_start, last_step_end) = (last_step.start.millis(), last_step.end.millis());
        Self {
            now: now.millis(),
            epoch: epoch.0,
            disputed,
            offset: Some(offset.into()),
            last_step_start,
            last_step_end,
        }
    }
}
