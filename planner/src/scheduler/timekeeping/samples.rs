//! What the controllers' clocks read, and what a majority of them agrees on.

use berth_ledger::{ClockCount, Epoch, Span, Time};

/// Clocks further apart than this disagree. Less than the handover margin, so slewing this far delays no handover.
pub const CLOCK_TOLERANCE: Span = Span::from_secs(10);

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
        agree(self.earliest, self.latest) && !agree(self.nearest(reading), reading)
    }
}

fn distance(one: Time, other: Time) -> Span {
    one.since(other).max(other.since(one))
}

pub(super) fn agree(one: Time, other: Time) -> bool {
    distance(one, other) <= CLOCK_TOLERANCE
}

/// What one controller's clocks read.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    pub utc: Time,
    /// Its kernel says that a time service keeps `utc` right.
    pub synchronised: bool,
    /// `None` if its host has rebooted since it was last told ledger time.
    pub count: Option<ClockCount>,
}

/// What the leader knows of the clocks.
#[derive(Clone, Copy, Debug)]
pub struct ClockSample {
    /// It counts from any fixed point, and never jumps.
    pub monotonic: Time,
    pub utc: MajorityUtc,
    /// The best of the controllers' counts of the time since they were last told ledger time.
    pub(super) count: Option<ClockCount>,
    /// A synchronised clock's reading, if the majority confirms it.
    pub(super) synchronised: Option<Time>,
}

impl ClockSample {
    /// `None` until a majority of the voters' clocks are known.
    pub fn of(monotonic: Time, readings: &[ClockReading], voters: usize) -> Option<Self> {
        let utc = MajorityUtc::of(readings.iter().map(|reading| reading.utc).collect(), voters)?;
        let mut synchronised = readings.iter().filter(|reading| reading.synchronised).map(|reading| reading.utc);
        Some(Self {
            monotonic,
            utc,
            count: ClockCount::best(readings.iter().filter_map(|reading| reading.count)),
            synchronised: synchronised.find(|&reading| agree(utc.nearest(reading), reading)),
        })
    }

    /// For a made-up cluster, in which every clock reads `now`.
    pub fn exact(now: Time) -> Self {
        let count = Some(ClockCount { epoch: Epoch::default(), synced_at: now, elapsed: Span::ZERO });
        Self { monotonic: now, utc: MajorityUtc { earliest: now, latest: now }, count, synchronised: Some(now) }
    }
}
