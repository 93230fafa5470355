//! Follows a job in the foreground.

use berth_proto::v1::{self, State, ending};

use super::hangup::UserMonitor;
use super::outcome::{self, Outcome};
use super::wait::{self, WaitResult};
use crate::allocation::status_sentence;
use crate::failure::Result;
use crate::follow::{Console, OutputRelay, StepEnd, Streams, Tracker};
use crate::global_flags::GlobalFlags;
use crate::terminal;

/// Streams a job's input and output until it ends. The outcome has the job as it ended.
pub async fn follow_job(
    global: &GlobalFlags,
    client: &berth_client::Client,
    created: v1::Allocation,
    streams: &Streams,
    monitor: &UserMonitor,
) -> Result<Outcome<v1::Allocation>> {
    let id = created.id;
    let tracker = &Tracker::start(client, created.clone());
    let logs = v1::LogsRequest { id, follow: true, ..Default::default() };
    let nodes = &|job: &v1::Allocation| job.nodes.iter().map(|share| share.name.clone()).collect();
    let follow =
        async { OutputRelay::new(client, logs, streams.sink(global, &created, 0)?).follow_job(nodes, tracker).await };
    let console = Console { client, tracker, step: 0, nodes, readers: streams.readers, terminal: streams.terminal };
    let (ended, ends) = match wait::wait_or_cancel(id, &format!("job {id}"), console, monitor, follow).await? {
        WaitResult::Ended(ended) => ended,
        WaitResult::Left(status) => return Ok(Outcome { status: status.into(), ended: None }),
    };

    if streams.names_failed_tasks {
        outcome::report_failed_tasks(&ends);
    }
    let output_is_whole = !outcome::report_missing_output(&ends);
    let first_failure = outcome::first_failure(&ends).map(berth_ledger::Exit::status);
    let stopped_others = outcome::endings(&ends).any(|ending| ending.cause() == ending::Cause::Stopped);
    if let Some(status) = first_failure.filter(|_| stopped_others && ended.reason.is_empty()) {
        terminal::note(format_args!("job {id} was stopped, because one of its tasks failed with status {status}"));
    } else if !needs_no_explanation(&ended, &ends) {
        terminal::note(status_sentence(&ended));
    }

    let highest = ended.exit_code.map(|code| u8::try_from(code).unwrap_or(u8::MAX));
    let went_well = ended.state() == State::Completed && output_is_whole;
    let status = outcome::exit_status(first_failure.or(highest), went_well, monitor.interrupts.status());
    Ok(Outcome { status: status.into(), ended: Some(ended) })
}

/// Whether the exit status alone tells the user how the job ended.
fn needs_no_explanation(ended: &v1::Allocation, ends: &[StepEnd]) -> bool {
    let exited = |end: &StepEnd| matches!(end, Ok(Some(ending)) if ending.cause() == ending::Cause::Exited);
    match ended.state() {
        State::Completed => true,
        State::Failed => ended.exit_code.is_some() && ended.signal.is_none() && ends.iter().all(exited),
        _ => false,
    }
}
