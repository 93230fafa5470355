//! How long an outage lasted, as a host has counted it.

use berth_ledger::{ClockCount, Epoch, Span, Time};

use crate::v1;

impl From<ClockCount> for v1::ClockCount {
    fn from(ClockCount { epoch, synced_at, elapsed }: ClockCount) -> Self {
        Self { epoch: epoch.0, told_ms: synced_at.millis(), elapsed_ms: elapsed.millis() }
    }
}

impl From<v1::ClockCount> for ClockCount {
    fn from(v1::ClockCount { epoch, told_ms, elapsed_ms }: v1::ClockCount) -> Self {
        Self { epoch: Epoch(epoch), synced_at: Time::from_millis(told_ms), elapsed: Span::from_millis(elapsed_ms) }
    }
}
