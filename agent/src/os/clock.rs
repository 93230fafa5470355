//! The clock that deadlines use, which is time since boot. It is the same in every process, counts time suspended, and
//! cannot be set.

use std::time::Duration;

pub use berth_daemon::boot_record::{boot_id, since_boot};
use nix::poll::PollTimeout;

pub fn time_until(moment: Duration) -> Duration {
    moment.saturating_sub(since_boot())
}

/// How long `poll` may wait for `moment`. It is a second at most, because `poll` does not count time suspended.
pub fn poll_timeout(moment: Duration) -> PollTimeout {
    let wait = time_until(moment).min(Duration::from_secs(1));
    PollTimeout::from(wait.as_micros().div_ceil(1000) as u16)
}

/// The wall clock. It is only shown and reported, and nothing is timed by it.
pub fn utc() -> berth_ledger::Time {
    berth_ledger::Time::from_millis(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}
