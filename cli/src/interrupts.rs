//! Ctrl-C and SIGTERM, counted so that none is missed between two waits.

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::failure::{Context, Result};

#[derive(Clone)]
pub struct Interrupts(watch::Receiver<Vec<Signal>>);

impl Interrupts {
    /// From now on these signals no longer end the process.
    pub fn catch() -> Result<Self> {
        let (sender, receiver) = watch::channel(Vec::new());
        for caught in [Signal::SIGINT, Signal::SIGTERM] {
            let mut arrivals = signal(SignalKind::from_raw(caught as i32)).context("cannot catch signals")?;
            let sender = sender.clone();
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() {
                    sender.send_modify(|all| all.push(caught));
                }
            });
        }
        Ok(Self(receiver))
    }

    pub async fn first(self) {
        self.count(1).await;
    }

    pub async fn second(self) {
        self.count(2).await;
    }

    /// What a shell would report had the first signal ended the process.
    pub fn status(&self) -> Option<u8> {
        self.0.borrow().first().copied().map(status_for)
    }

    async fn count(mut self, count: usize) {
        self.0.wait_for(|all| all.len() >= count).await.ok();
    }
}

pub fn status_for(signal: Signal) -> u8 {
    berth_ledger::Exit::Signal(signal as u8).status()
}
