//! The signal that a job gets some time before its deadline.

use std::time::Duration;

use berth_proto::v1;
use nix::libc;
use nix::unistd::Pid;

use crate::exec::protocol;
use crate::exec::signals::WARNING_SIGNAL;

/// Each set of orders gives the deadline anew, a little off. Only a real extension leads to another warning.
const MIN_EXTENSION: Duration = Duration::from_secs(5);

pub struct WarningTimer {
    warning: v1::Warning,
    sent: bool,
}

impl WarningTimer {
    pub fn new(warning: v1::Warning) -> Self {
        Self { warning, sent: false }
    }

    pub fn set(&mut self, warning: v1::Warning) {
        if warning != self.warning {
            *self = Self::new(warning);
        }
    }

    /// Sends the warning if it is due, and returns when to check again.
    pub fn check(&mut self, deadline: Duration, now: Duration, runners: impl Iterator<Item = Pid>) -> Duration {
        let due = deadline.saturating_sub(Duration::from_millis(self.warning.lead_ms));
        self.sent &= due < now + MIN_EXTENSION;
        if self.sent || self.warning.signal == 0 {
            return Duration::MAX;
        }
        if now < due {
            return due;
        }
        self.sent = true;
        let value =
            libc::sigval { sival_ptr: (protocol::pack_warning(self.warning) as u16 as usize) as *mut libc::c_void };
        // SAFETY: the value is only a number.
        runners.for_each(|runner| _ = unsafe { libc::sigqueue(runner.as_raw(), WARNING_SIGNAL as i32, value) });
        Duration::MAX
    }
}
