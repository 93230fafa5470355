//! Counts work, so that the leader can bound its turns without a clock, and tests can check that it does.
//!
//! Each thread has one count, which the ledger's lookups and writes add to. Code that uses them is thus measured with
//! no help of its own. The same steps always count the same, but `apply` never reads the count.

use std::cell::Cell;

thread_local! {
    static DONE: Cell<u64> = const { Cell::new(0) };
}

/// What each kind of work costs, in units of roughly 25 ns.
#[derive(Clone, Copy)]
pub enum Work {
    /// Reading the next hold, opening or other item of a list.
    Hold = 1,
    /// Finding one allocation, or one key in a large map.
    Lookup = 8,
    /// Reading or editing one node's timeline.
    Node = 32,
    /// Writing one record, which every replica must then check and store.
    Change = 256,
}

#[inline]
pub fn count(work: Work, times: usize) {
    DONE.set(DONE.get() + work as u64 * times as u64);
}

/// Measures the work that this thread does from now on.
#[derive(Clone, Copy)]
pub struct Meter(u64);

impl Meter {
    pub fn start() -> Self {
        Self(DONE.get())
    }

    pub fn spent(self) -> u64 {
        DONE.get() - self.0
    }
}

/// An amount of work that this thread may do from now on. Whatever it does counts, so copies run out together.
#[derive(Clone, Copy)]
pub struct Budget {
    meter: Meter,
    units: u64,
}

impl Budget {
    /// A stage gets this part of a budget even if those before it have overrun theirs.
    pub const LEAST_SHARE: u64 = 32;

    pub fn of(units: u64) -> Self {
        Self { meter: Meter::start(), units }
    }

    pub fn is_spent(self) -> bool {
        self.meter.spent() >= self.units
    }

    /// For the next of several stages: half of what is left. Urgent stages thus get the most, and none starves.
    pub fn share(self) -> Self {
        let left = self.units.saturating_sub(self.meter.spent());
        Self::of((left / 2).max(self.units / Self::LEAST_SHARE))
    }

    /// Calls `step` until it finds nothing to do and returns false, or until the budget is spent, but at least once.
    ///
    /// True if there may be more to do.
    pub fn run(self, mut step: impl FnMut() -> bool) -> bool {
        while step() {
            count(Work::Lookup, 1);
            if self.is_spent() {
                return true;
            }
        }
        false
    }
}
