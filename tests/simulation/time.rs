//! Simulated time, and what a host remembers of ledger time until it reboots.

use berth_ledger::{ClockCount, Span};

/// True time since the run began. No part of the product sees it.
pub type Millis = u64;

pub const FIRST_UTC: i64 = 1_800_000_000_000;

/// The longest that a stalled session holds a message up.
pub const MAX_STALL: Millis = 6000;

/// What a host was last told in this boot, and when.
#[derive(Clone, Copy, Default)]
pub struct BootRecord(Option<(ClockCount, Millis)>);

impl BootRecord {
    pub fn count(self, now: Millis) -> Option<ClockCount> {
        self.0.map(|(count, at)| count.after(Span::from_millis(now - at)))
    }

    pub fn tell(&mut self, count: Option<ClockCount>, now: Millis) {
        self.0 = count.map(|count| (count, now)).or(self.0);
    }
}
