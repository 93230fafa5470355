//! Forwards this process's standard input, terminal size and signals to a running step.

use std::convert::Infallible;
use std::future::pending;
use std::io::{IsTerminal, stdin};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use berth_client::{Client, describe_status};
use berth_proto::v1;
use berth_proto::v1::input::Content;
use berth_proto::v1::work::Readers;
use futures::future::{join, join_all, try_join_all};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::unistd::{getpgrp, read, tcgetpgrp};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::input::InputSender;
use super::tracker::Tracker;
use crate::allocation::is_waiting;
use crate::failure::{Context, Result};
use crate::terminal::{self, RawMode};

const CHUNK_BYTES: usize = 32 << 10;
const FORWARDED_SIGNALS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGQUIT];
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

pub struct Console<'a> {
    pub client: &'a Client,
    pub tracker: &'a Tracker,
    pub step: u32,
    /// Gives the step's nodes, in order of rank.
    pub nodes: &'a dyn Fn(&v1::Allocation) -> Vec<String>,
    pub readers: Readers,
    pub terminal: bool,
}

impl Console<'_> {
    /// Returns only if the user detaches, by typing `~.` at the start of a line on a terminal.
    pub async fn run(&self) -> Result<()> {
        let started = self.tracker.until(|allocation| !is_waiting(allocation)).await?;
        if started.state() != v1::State::Running {
            return pending().await;
        }
        let nodes = (self.nodes)(&started).len();
        let readers = match self.readers {
            _ if self.terminal => 1,
            Readers::Unspecified => 0,
            Readers::First => 1,
            Readers::All => nodes,
        };
        let raw = if self.terminal { RawMode::enter()? } else { None };
        let (data, data_senders) = self.input_senders(readers);
        let (signals, signal_senders) = self.input_senders(nodes);
        // Signals and resizes have their own senders, so that input which no task is reading cannot delay them.
        let (detach, detached) = oneshot::channel();
        let detach = raw.is_some().then_some(detach);
        if readers > 0 {
            thread::Builder::new().spawn(move || copy_input(data, detach)).context("cannot read the input")?;
        }
        let sending = async {
            join(data_senders, signal_senders).await;
            pending().await
        };
        tokio::select! {
            Ok(()) = detached => Ok(()),
            Err(failure) = forward_signals(&signals, raw.is_some()) => Err(failure),
            never = sending => never,
        }
    }

    /// Makes a channel for each of the step's first `count` nodes, and a future that sends what they receive.
    fn input_senders(&self, count: usize) -> (Vec<mpsc::Sender<Content>>, impl Future) {
        let sender_for = |position: usize| {
            let (sender, contents) = mpsc::channel(2);
            let target = move || {
                let allocation = self.tracker.latest().filter(|allocation| allocation.state() == v1::State::Running)?;
                let node = (self.nodes)(&allocation).into_iter().nth(position)?;
                Some(v1::input::Target { id: allocation.id, step: self.step, node })
            };
            let run = async move {
                if let Err(status) = InputSender::new(self.client, target).run(contents).await {
                    terminal::warn(format_args!("cannot send input: {}", describe_status(&status)));
                }
            };
            (sender, run)
        };
        let (senders, runs): (_, Vec<_>) = (0..count).map(sender_for).unzip();
        (senders, join_all(runs))
    }
}

/// Runs until it fails. With `resizes`, it also forwards changes of the terminal's size.
async fn forward_signals(senders: &[mpsc::Sender<Content>], resizes: bool) -> Result<Infallible> {
    let signals = FORWARDED_SIGNALS.into_iter().chain(resizes.then_some(Signal::SIGWINCH));
    try_join_all(signals.map(|caught| forward_signal(senders, caught))).await?;
    pending().await
}

async fn forward_signal(senders: &[mpsc::Sender<Content>], caught: Signal) -> Result<()> {
    let mut arrivals = signal(SignalKind::from_raw(caught as i32)).context("cannot catch signals")?;
    if caught == Signal::SIGWINCH {
        // Only the first node has the terminal. Send the size once at the start, because it may have changed while the
        // job waited, or this may be another terminal.
        loop {
            if let Some(first) = senders.first() {
                let _ = first.send(Content::Resize(terminal::size())).await;
            }
            if arrivals.recv().await.is_none() {
                return Ok(());
            }
        }
    }
    while arrivals.recv().await.is_some() {
        join_all(senders.iter().map(|sender| sender.send(Content::Signal(caught as u32)))).await;
    }
    Ok(())
}

/// Copies standard input to the nodes. It needs its own thread, because a read from a terminal or a pipe cannot be
/// cancelled.
fn copy_input(mut senders: Vec<mpsc::Sender<Content>>, detach: Option<oneshot::Sender<()>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut escape = EscapeState::LineStart;
    while !senders.is_empty() {
        let Some(count) = read_input(&mut buffer) else {
            for sender in &senders {
                let _ = sender.blocking_send(Content::Close(true));
            }
            return;
        };
        let typed = if detach.is_some() { escape.filter(&buffer[..count]) } else { Some(buffer[..count].to_vec()) };
        let Some(bytes) = typed else {
            if let Some(detach) = detach {
                let _ = detach.send(());
            }
            return;
        };
        senders.retain(|sender| sender.blocking_send(Content::Data(bytes.clone())).is_ok());
    }
}

/// Returns `None` at the end of the input. While the process is in the background it waits, because reading the
/// terminal would make the kernel stop it.
fn read_input(buffer: &mut [u8]) -> Option<usize> {
    loop {
        let _ = poll(&mut [PollFd::new(stdin().as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        if stdin().is_terminal() && tcgetpgrp(stdin()).is_ok_and(|owner| owner != getpgrp()) {
            thread::sleep(BACKGROUND_PAUSE);
            continue;
        }
        match read(stdin(), buffer) {
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            count => return count.ok().filter(|&count| count > 0),
        }
    }
}

#[derive(Clone, Copy)]
enum EscapeState {
    LineStart,
    AfterTilde,
    InLine,
}

impl EscapeState {
    /// Returns the bytes to send, or `None` to detach. As in SSH, `~~` sends one tilde.
    fn filter(&mut self, typed: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for &byte in typed {
            match (*self, byte) {
                (Self::AfterTilde, b'.') => return None,
                (Self::LineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                (Self::AfterTilde, other) if other != b'~' => bytes.push(b'~'),
                _ => {}
            }
            bytes.push(byte);
            *self = if b"\r\n".contains(&byte) { Self::LineStart } else { Self::InLine };
        }
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_detach() {
        let mut escape = EscapeState::LineStart;
        assert_eq!(escape.filter(b"~/bin a~.\r~~.\r~").unwrap(), b"~/bin a~.\r~.\r");
        assert_eq!(escape.filter(b"."), None);
    }
}
