//! This machine's clocks, and its random numbers.

use std::time::SystemTime;

use berth_daemon::boot_record;
use berth_ledger::Time;
use nix::libc;

pub fn utc() -> Time {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Time::from_millis(since_epoch.as_millis() as i64)
}

/// Counts through a suspend, so that waking a laptop is not taken for a jump of its clock.
pub fn monotonic() -> Time {
    Time::from_millis(boot_record::since_boot().as_millis() as i64)
}

/// Whether the kernel says that a time service keeps the wall clock right.
pub fn is_synchronised() -> bool {
    // SAFETY: `timex` is plain data, and with `modes` zero the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    state != -1 && state != libc::TIME_ERROR
}

pub fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}
