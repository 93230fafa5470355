//! Ledger time: it follows the leader's monotonic clock, slews toward UTC and never runs backwards.

use berth_ledger::{ClockState, Epoch, Header, Span, Time};

/// Clocks further apart than this disagree. Less than the handover margin, so slewing this far delays no handover.
pub const CLOCK_TOLERANCE: Span = Span::from_secs(10);
/// Ledger time gains or loses at most one part in this many.
const SLEW_RATIO: u64 = 20;

/// The range in which a majority of the controllers' clocks put the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MajorityUtc {
    earliest: Time,
    latest: Time,
}

impl MajorityUtc {
    /// With all clocks read this is their median. `None` if fewer than a majority were.
    pub fn of(mut readings: Vec<Time>, voters: usize) -> Option<Self> {
        let majority = voters / 2 + 1;
        readings.sort();
        let earliest = readings[readings.len().checked_sub(majority)?];
        Some(Self { earliest: earliest.min(readings[majority - 1]), latest: earliest.max(readings[majority - 1]) })
    }

    /// Where the clocks disagree, the one nearer to `time` is the likelier to be right.
    pub fn nearest(self, time: Time) -> Time {
        if distance(self.earliest, time) <= distance(self.latest, time) { self.earliest } else { self.latest }
    }

    /// True if a majority agrees on the time, and `reading` is far from it.
    pub fn contradicts(self, reading: Time) -> bool {
        distance(self.earliest, self.latest) <= CLOCK_TOLERANCE
            && distance(self.nearest(reading), reading) > CLOCK_TOLERANCE
    }
}

fn distance(one: Time, other: Time) -> Span {
    one.since(other).max(other.since(one))
}

/// What the leader's clocks read.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// From any fixed point. It never jumps.
    pub monotonic: Time,
    pub utc: MajorityUtc,
}

pub(crate) struct LedgerClock {
    now: Time,
    last: Moment,
    /// Monotonic milliseconds that have not yet added up to one of slew.
    unslewed: u64,
    state: ClockState,
}

impl LedgerClock {
    /// A new leader's clock. It steps over the outage since the last entry, unless that is too long to believe.
    pub fn resume(header: &Header, moment: Moment, max_outage: Span) -> Self {
        let utc = moment.utc.nearest(header.time);
        let believable = header.clock != ClockState::Disputed && utc.since(header.time) <= max_outage;
        let now = if believable || header.epoch == Epoch::default() { header.time.max(utc) } else { header.time };
        let mut clock = Self { now, last: moment, unslewed: 0, state: header.clock };
        clock.advance(moment);
        clock
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn state(&self) -> ClockState {
        self.state
    }

    pub fn advance(&mut self, moment: Moment) {
        let elapsed = moment.monotonic.since(self.last.monotonic);
        self.last = moment;
        let unslewed = self.now + elapsed;
        let utc = moment.utc.nearest(unslewed);
        self.state = match self.state {
            _ if distance(utc, unslewed) <= CLOCK_TOLERANCE => ClockState::Trusted,
            ClockState::Ahead if utc < unslewed => ClockState::Ahead,
            _ => ClockState::Disputed,
        };
        self.unslewed += elapsed.millis();
        let slew = Span::from_millis(self.unslewed / SLEW_RATIO).min(elapsed);
        self.unslewed %= SLEW_RATIO;
        self.now =
            if self.state == ClockState::Disputed { unslewed } else { utc.clamp(unslewed - slew, unslewed + slew) };
    }

    /// An operator's word that the clocks are right.
    pub fn accept(&mut self) {
        if self.state == ClockState::Disputed {
            let utc = self.last.utc.nearest(self.now);
            self.state = if utc >= self.now { ClockState::Trusted } else { ClockState::Ahead };
            self.now = self.now.max(utc);
        }
    }
}
