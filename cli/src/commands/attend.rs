//! What `run` and `exec` share: they stay with a command until it ends, and take it with them if they are stopped.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{IsTerminal, stderr, stdout};
use std::time::Duration;

use berth_client::{Client, describe_status};
use berth_ledger::Exit;
use berth_proto::v1;
use nix::sys::signal::Signal;

use super::cancel_guard::CancelGuard;
use crate::args::Global;
use crate::failure::{Failure, Kind, OWN_FAILURE, Result};
use crate::follow::{Console, StepEnd, persist};
use crate::interrupts::{Interrupts, is_hangup_ignored, status_for};
use crate::render::allocation::is_waiting;
use crate::session::{call, fresh_key};
use crate::terminal;

/// Longer than a job's grace. After it, the node is not answering, and the cancel stands without us.
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_secs(30);

const OUTPUT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Notices that the user has gone, however they go, so that no job holds devices for nobody.
pub struct Attendant {
    pub interrupts: Interrupts,
    pub guard: CancelGuard,
    /// False under `nohup`, and if the output goes to a file.
    watches_output: bool,
    /// Noted at the start, since one that has hung up no longer passes for a terminal.
    has_terminal: bool,
}

impl Attendant {
    pub fn new(global: &Global, writes_to_file: bool) -> Result<Self> {
        let (guard, interrupts) = (CancelGuard::spawn(global)?, Interrupts::catch()?);
        let hangs_up = !is_hangup_ignored();
        let interrupts = if hangs_up { interrupts.and(Signal::SIGHUP)? } else { interrupts };
        Ok(Self {
            interrupts,
            guard,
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
    async fn watch_output(&self, is_waiting: impl Fn() -> bool) -> Infallible {
        loop {
            tokio::time::sleep(OUTPUT_CHECK_INTERVAL).await;
            let matters = self.has_terminal || is_waiting() && terminal::is_closed(stderr());
            if self.watches_output && matters && terminal::is_closed(stdout()) {
                self.interrupts.add(Signal::SIGHUP);
            }
        }
    }
}

/// How the wait ended.
pub enum Attended<T> {
    Ended(T),
    /// The user did not stay for the end. This is the status to exit with.
    Left(u8),
}

/// A first interrupt waits for the answer, since only that says what to cancel.
pub async fn start<T>(interrupts: &Interrupts, key: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        answer = request => answer,
        () = interrupts.clone().second() => {
            Err(Failure::failed(format_args!("interrupted; the request with key {key} may yet take effect")))
        }
    }
}

/// Runs `follow` to its end. An interrupt cancels the step, or for step 0 the job; a second one leaves.
pub async fn attend<T>(
    id: u64,
    what: &str,
    console: Console<'_>,
    attendant: &Attendant,
    follow: impl Future<Output = Result<T>>,
) -> Result<Attended<T>> {
    let (Console { client, step, tracker, .. }, interrupts) = (&console, &attendant.interrupts);
    let (client, step, is_cancelled) = (*client, *step, Cell::new(false));
    let request = v1::CancelRequest { key: fresh_key(), id, step, array_index: None };
    let cancel_if_interrupted = async {
        interrupts.clone().first().await;
        terminal::note(format_args!("cancelling {what}; interrupt again to leave without waiting"));
        cancel(client, &request, what).await;
        is_cancelled.set(true);
        tokio::time::sleep(PATIENCE_AFTER_CANCEL).await;
    };
    let leave = || {
        if !is_cancelled.get() {
            attendant.guard.trigger();
        }
        terminal::note(format_args!("left before {what} had ended; see `berth show {id}`"));
        Attended::Left(interrupts.status().unwrap_or(OWN_FAILURE))
    };
    let failure = tokio::select! {
        result = follow => match result {
            Ok(ended) => return Ok(Attended::Ended(ended)),
            Err(failure) => failure,
        },
        result = console.run() => match result {
            Ok(()) => return Ok(Attended::Left(detached(id, step))),
            Err(failure) => failure,
        },
        never = attendant.watch_output(|| tracker.latest().is_some_and(|it| is_waiting(&it))) => match never {},
        () = cancel_if_interrupted => return Ok(leave()),
        () = interrupts.clone().second() => return Ok(leave()),
    };
    // With nobody reading its output, it would hold its devices for nothing.
    tokio::select! {
        () = cancel(client, &request, what) => {}
        () = interrupts.clone().first() => return Ok(leave()),
    }
    if failure.kind == Kind::ClosedPipe { Ok(Attended::Left(status_for(Signal::SIGPIPE))) } else { Err(failure) }
}

/// Gives the status to exit with.
pub fn detached(id: u64, step: u32) -> u8 {
    let step = if step == 0 { String::new() } else { format!(" --step {step}") };
    terminal::note(format_args!("detached, and it runs on; `berth attach {id}{step}` goes back to it"));
    0
}

pub async fn cancel(client: &Client, request: &v1::CancelRequest, what: &str) {
    let cancel = || async move { call!(client.allocations.cancel(*request)) };
    if let Err(status) = persist(format!("the cluster, to cancel {what}"), cancel).await {
        terminal::warn(format_args!("cannot cancel {what}: {}", describe_status(&status)));
    }
}

/// Names each node whose output is missing, and returns whether any is.
pub fn report_missing_output(ends: &[StepEnd]) -> bool {
    ends.iter().filter_map(|end| end.as_ref().err()).inspect(|missing| terminal::warn(missing)).count() > 0
}

/// In the words of Slurm's `srun`.
pub fn name_failed_tasks(ends: &[StepEnd]) {
    for v1::ending::FailedTask { node, rank, exit } in ends.iter().flatten().flatten().flat_map(|it| &it.failed_tasks) {
        let how = match exit.and_then(v1::Exit::decode) {
            Some(Exit::Signal(signal)) => format!("Killed by signal {signal}"),
            Some(Exit::Code(code)) => format!("Exited with exit code {code}"),
            None => continue,
        };
        terminal::note(format_args!("error: {node}: task {rank}: {how}"));
    }
}

/// The status of the task whose failure stopped the others, which says more than theirs.
pub fn first_failure(ends: &[StepEnd]) -> Option<Exit> {
    let endings = ends.iter().flatten().flatten();
    Exit::worst(endings.filter(|ending| ending.stops_step).filter_map(|ending| ending.exit?.decode()))
}

/// The command's own status, except that it is 0 only if all went well.
pub fn exit_status(own: Option<u8>, went_well: bool, interrupted: Option<u8>) -> u8 {
    match own {
        Some(status) if status != 0 || went_well => status,
        _ => interrupted.unwrap_or(OWN_FAILURE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_was_cut_short_never_looks_like_a_success() {
        assert_eq!(exit_status(Some(0), true, None), 0);
        assert_eq!(exit_status(Some(3), false, None), 3);
        assert_eq!(exit_status(Some(143), false, Some(130)), 143);
        assert_eq!(exit_status(Some(0), false, None), 125);
        assert_eq!(exit_status(None, false, None), 125);
        assert_eq!(exit_status(None, false, Some(130)), 130);
    }
}
