//! The signals by which a supervisor instructs its step runners.

use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::Error;

/// How often SIGKILL is sent again to processes that are still there.
pub const KILL_INTERVAL: Duration = Duration::from_millis(50);

pub const STOP_SIGNAL: Signal = Signal::SIGUSR1;
pub const DEADLINE_SIGNAL: Signal = Signal::SIGUSR2;

/// Its value is a packed warning, which the step runner passes on to its tasks.
pub const WARNING_SIGNAL: Signal = Signal::SIGURG;

/// Blocks the signals, and gives a descriptor from which to read them.
pub fn signal_queue(signals: &[Signal]) -> Result<SignalFd, Error> {
    let set: SigSet = signals.iter().copied().collect();
    let queue =
        set.thread_block().and_then(|()| SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC));
    queue.map_err(Error::system("wait for signals"))
}
