//! Detects that the user has gone: by a signal, a closed terminal or a closed pipe.

use std::convert::Infallible;
use std::io::{IsTerminal, stderr, stdout};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::cancel_guard::CancelGuard;
use crate::failure::Result;
use crate::global_flags::GlobalFlags;
use crate::interrupts::{Interrupts, is_hangup_ignored};
use crate::terminal;

const OUTPUT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Notices that the user has gone, however they go, so that no job holds devices for nobody.
pub struct UserMonitor {
    pub interrupts: Interrupts,
    pub cancel_guard: CancelGuard,
    /// False under `nohup`, and if the output goes to a file.
    watches_output: bool,
    /// Noted at the start, since one that has hung up no longer passes for a terminal.
    has_terminal: bool,
}

impl UserMonitor {
    pub fn new(global: &GlobalFlags, writes_to_file: bool) -> Result<Self> {
        let (guard, interrupts) = (CancelGuard::spawn(global)?, Interrupts::catch()?);
        let hangs_up = !is_hangup_ignored();
        let interrupts = if hangs_up { interrupts.also_catch(Signal::SIGHUP)? } else { interrupts };
        Ok(Self {
            interrupts,
            cancel_guard: guard,
            watches_output: hangs_up && !writes_to_file,
            has_terminal: stdout().is_terminal(),
        })
    }

    /// For a wait in the queue that an interrupt ends.
    pub async fn while_waiting<T>(&self, wait: impl Future<Output = T>) -> T {
        tokio::select! {
            result = wait => result,
            never = self.watch_output(|| true) => match never {},
        }
    }

    /// No SIGHUP comes to a command that has lost its shell, or that `ssh` ran without a terminal. Once a job runs, a
    /// closed pipe matters only when the job writes to it, as for any command.
    pub(super) async fn watch_output(&self, is_waiting: impl Fn() -> bool) -> Infallible {
        loop {
            tokio::time::sleep(OUTPUT_CHECK_INTERVAL).await;
            let matters = self.has_terminal || is_waiting() && terminal::is_closed(stderr());
            if self.watches_output && matters && terminal::is_closed(stdout()) {
                self.interrupts.add(Signal::SIGHUP);
            }
        }
    }
}
