//! Ctrl-C, SIGTERM and a hang-up, counted so that none is missed between two waits.

use nix::libc;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::failure::{Context, Result};

#[derive(Clone)]
pub struct Interrupts(watch::Sender<Vec<Signal>>);

impl Interrupts {
    /// From now on SIGINT and SIGTERM no longer end the process.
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

    /// A hang-up counts only as the first, since the kernel and the shell may both tell of it.
    pub fn add(&self, signal: Signal) {
        self.0.send_modify(|all| all.extend((signal != Signal::SIGHUP || all.is_empty()).then_some(signal)));
    }

    pub async fn first(self) {
        self.wait_for_count(1).await;
    }

    pub async fn second(self) {
        self.wait_for_count(2).await;
    }

    /// What a shell would report had the first signal ended the process.
    pub fn status(&self) -> Option<u8> {
        self.0.borrow().first().copied().map(status_for)
    }

    async fn wait_for_count(self, count: usize) {
        self.0.subscribe().wait_for(|all| all.len() >= count).await.ok();
    }
}

/// As it is under `nohup`.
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
