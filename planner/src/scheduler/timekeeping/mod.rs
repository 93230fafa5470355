//! Ledger time.
//!
//! `samples` is what the controllers' clocks read, and `clock` makes ledger time from that. `timekeeper` records the
//! clock's state in the ledger, and `clock_step` makes up for time that the clock has stepped over.

mod clock;
mod clock_step;
mod samples;
mod timekeeper;

#[cfg(test)]
pub(crate) use clock::LedgerClock;
pub use samples::{CLOCK_TOLERANCE, ClockReading, ClockSample, MajorityUtc};
pub(super) use timekeeper::Timekeeper;
