//! Records Ctrl-C, SIGTERM and hang-ups, so that a signal that arrives between two waits is not missed.

use nix::libc;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::failure::{Context, Result};

#[derive(Clone)]
pub struct Interrupts(watch::Sender<Vec<Signal>>);

impl Interrupts {
    /// Starts catching SIGINT and SIGTERM, which then no longer end the process.
    pub fn catch() -> Result<Self> {
        Self(watch::Sender::default()).also_catch(Signal::SIGINT)?.also_catch(Signal::SIGTERM)
    }

    /// Catches one more signal.
    pub fn also_catch(self, caught: Signal) -> Result<Self> {
        let mut arrivals = signal(SignalKind::from_raw(caught as i32)).context("cannot catch signals")?;
        let interrupts = self.clone();
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                interrupts.add(caught);
            }
        });
        Ok(self)
    }

    /// Records a signal. A hang-up counts only if it is the first signal, because the kernel and the shell may each
    /// send one.
    pub fn add(&self, signal: Signal) {
        self.0.send_modify(|received| {
            if signal != Signal::SIGHUP || received.is_empty() {
                received.push(signal);
            }
        });
    }

    pub async fn first(self) {
        self.wait_for_count(1).await;
    }

    pub async fn second(self) {
        self.wait_for_count(2).await;
    }

    /// The exit status that a shell would report if the first signal had ended the process.
    pub fn status(&self) -> Option<u8> {
        self.0.borrow().first().copied().map(status_for)
    }

    async fn wait_for_count(self, count: usize) {
        self.0.subscribe().wait_for(|all| all.len() >= count).await.ok();
    }
}

/// Whether SIGHUP is ignored, as it is under `nohup`.
pub fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros are a valid `sigaction`. Given no new action, the call only writes the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn status_for(signal: Signal) -> u8 {
    berth_ledger::Exit::Signal(signal as u8).status()
}
