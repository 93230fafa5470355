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

/// Notices when the user goes away, by whatever means, so that no job keeps its devices with nobody waiting for it.
pub struct UserMonitor {
    pub interrupts: Interrupts,
    pub cancel_guard: CancelGuard,
    /// Whether closed output counts as a hang-up. It does not under `nohup`, or if the output goes to a file.
    watches_output: bool,
    /// This is recorded at the start, because `isatty` is false for a terminal that has hung up.
    has_terminal: bool,
}

impl UserMonitor {
    /// `writes_to_file` says that the job's output does not go to this process's standard output.
    pub fn new(global: &GlobalFlags, writes_to_file: bool) -> Result<Self> {
        let cancel_guard = CancelGuard::spawn(global)?;
        let interrupts = Interrupts::catch()?;
        let hangs_up = !is_hangup_ignored();
        let interrupts = if hangs_up { interrupts.also_catch(Signal::SIGHUP)? } else { interrupts };
        Ok(Self {
            interrupts,
            cancel_guard,
            watches_output: hangs_up && !writes_to_file,
            has_terminal: stdout().is_terminal(),
        })
    }

    /// Runs `wait` while the job is queued, and raises a hang-up if the output closes. `wait` must return at an
    /// interrupt.
    pub async fn while_waiting<T>(&self, wait: impl Future<Output = T>) -> T {
        tokio::select! {
            result = wait => result,
            never = self.watch_output(|| true) => match never {},
        }
    }

    /// Raises a hang-up when the output closes. The kernel sends no SIGHUP to a command whose shell has gone, or that
    /// `ssh` ran without a terminal. Once a job is running, a closed pipe matters only when the job writes to it, as
    /// with any other command.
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
