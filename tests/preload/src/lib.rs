//! Preloaded into a daemon, this lets a test fail its disk, shift its clock and divert its connections.
//!
//! `BERTH_PRELOAD_CONTROL` names a folder, whose files are read on every call and so can change at any time:
//!
//! | File | Meaning |
//! |---|---|
//! | `clock-shift-s` | Seconds added to `CLOCK_REALTIME`. |
//! | `boot-clock-shift-s` | Seconds added to `CLOCK_BOOTTIME`. |
//! | `boot-id` | If it exists, it is read in place of the kernel's. |
//! | `clock-synchronised` | If not 0, `adjtimex` says that the clock is synchronised. |
//! | `sync-delay-ms` | Every sync takes this much longer, and adds to the file `delayed`. |
//! | `full` | If not 0, writes to files fail with `ENOSPC`. |
//! | `refused-host` | Connections to this IPv4 address, as a number, are refused. Each adds to the file `refused`. |
//! | `synced/INODE` | Written here: the file's length at each of its syncs, as native-endian u64s. |
//!
//! With `BERTH_PRELOAD_SOURCE`, an IPv4 address, connections come from there and go to the next port up.

mod clock;
mod disk;
mod network;

use std::path::PathBuf;
use std::sync::LazyLock;

static CONTROL: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os("BERTH_PRELOAD_CONTROL").map(Into::into));

/// Reads a number from the control folder. It is 0 if it has never been set.
fn setting(name: &str) -> i64 {
    let read = || std::fs::read_to_string(CONTROL.as_ref()?.join(name)).ok()?.parse().ok();
    read().unwrap_or(0)
}
