//! Waits for foreground work to end, and cancels it at an interrupt.

use std::cell::Cell;
use std::time::Duration;

use berth_client::{Client, describe_status};
use berth_proto::v1;
use nix::sys::signal::Signal;

use super::hangup::UserMonitor;
use crate::allocation::is_waiting;
use crate::connection::request_key::fresh_key;
use crate::failure::{Failure, FailureKind, OWN_FAILURE_STATUS, Result};
use crate::follow::{Console, retry_until_answered};
use crate::interrupts::{Interrupts, status_for};
use crate::{call, terminal};

/// How long to wait for cancelled work to end. It is longer than a job's grace period, so after it the node must be
/// unreachable. The cancel still takes effect if this process exits.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

/// How the wait ended.
pub enum WaitResult<T> {
    Ended(T),
    /// The user left before the end. This is the status to exit with.
    Left(u8),
}

/// Waits for the answer to a request that starts work. The first interrupt does not stop the wait, because the answer
/// has the id that is needed to cancel the work. A second one does.
pub async fn await_answer<T>(
    interrupts: &Interrupts,
    key: &str,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        answer = request => answer,
        () = interrupts.clone().second() => {
            Err(Failure::failed(format_args!("interrupted; the request with key {key} may yet take effect")))
        }
    }
}

/// Runs `follow` to its end. An interrupt cancels the step, or the whole job for step 0. A second interrupt stops
/// waiting for the cancel.
pub async fn wait_or_cancel<T>(
    id: u64,
    what: &str,
    console: Console<'_>,
    monitor: &UserMonitor,
    follow: impl Future<Output = Result<T>>,
) -> Result<WaitResult<T>> {
    let Console { client, step, tracker, .. } = &console;
    let interrupts = &monitor.interrupts;
    let client = *client;
    let step = *step;
    let is_cancelled = Cell::new(false);
    let request = v1::CancelRequest { key: fresh_key(), id, step, array_index: None };
    let cancel_if_interrupted = async {
        interrupts.clone().first().await;
        terminal::note(format_args!("cancelling {what}; interrupt again to leave without waiting"));
        cancel(client, &request, what).await;
        is_cancelled.set(true);
        tokio::time::sleep(CANCEL_TIMEOUT).await;
    };
    let leave = || {
        if !is_cancelled.get() {
            monitor.cancel_guard.trigger();
        }
        terminal::note(format_args!("left before {what} had ended; see `berth show {id}`"));
        WaitResult::Left(interrupts.status().unwrap_or(OWN_FAILURE_STATUS))
    };
    let failure = tokio::select! {
        result = follow => match result {
            Ok(ended) => return Ok(WaitResult::Ended(ended)),
            Err(failure) => failure,
        },
        result = console.run() => match result {
            Ok(()) => return Ok(WaitResult::Left(report_detached(id, step))),
            Err(failure) => failure,
        },
        never = monitor.watch_output(|| tracker.latest().is_some_and(|job| is_waiting(&job))) => match never {},
        () = cancel_if_interrupted => return Ok(leave()),
        () = interrupts.clone().second() => return Ok(leave()),
    };
    // Nobody is reading the output any more, so cancel the work and free its devices.
    tokio::select! {
        () = cancel(client, &request, what) => {}
        () = interrupts.clone().first() => return Ok(leave()),
    }
    if failure.kind == FailureKind::ClosedPipe {
        Ok(WaitResult::Left(status_for(Signal::SIGPIPE)))
    } else {
        Err(failure)
    }
}

/// Tells the user how to attach again, and returns the status to exit with.
pub fn report_detached(id: u64, step: u32) -> u8 {
    let step = if step == 0 { String::new() } else { format!(" --step {step}") };
    terminal::note(format_args!("detached, and it runs on; `berth attach {id}{step}` goes back to it"));
    0
}

pub async fn cancel(client: &Client, request: &v1::CancelRequest, what: &str) {
    let cancel = || async move { call!(client.allocations.cancel(*request)) };
    if let Err(status) = retry_until_answered(format!("the cluster, to cancel {what}"), cancel).await {
        terminal::warn(format_args!("cannot cancel {what}: {}", describe_status(&status)));
    }
}
