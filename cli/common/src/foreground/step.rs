//! Follows a step in the foreground.

use berth_client::Client;
use berth_ledger::Exit;
use berth_proto::v1;

use super::hangup::UserMonitor;
use super::outcome::{self, Outcome, summarize_step};
use super::wait::{self, WaitResult};
use crate::failure::Result;
use crate::follow::{Console, OutputRelay, Streams, Tracker};
use crate::global_flags::GlobalFlags;

pub fn step_name(id: u64, step: u32) -> String {
    format!("step {step} of allocation {id}")
}

/// Streams a step's input and output until it ends. The outcome has its tasks' exit status, if that is known.
pub async fn follow_step(
    global: &GlobalFlags,
    client: &Client,
    allocation: v1::Allocation,
    step: &v1::Step,
    name: &str,
    streams: &Streams,
    monitor: &UserMonitor,
) -> Result<Outcome<Option<Exit>>> {
    let id = allocation.id;
    let tracker = &Tracker::start(client, allocation.clone());
    let names: Vec<_> = step.parts.iter().map(|part| part.node.clone()).collect();
    let logs = v1::LogsRequest { id, step: step.number, follow: true, ..Default::default() };
    let follow = async {
        OutputRelay::new(client, logs, streams.sink(global, &allocation, step.slurm_number)?)
            .follow_step(&names, tracker)
            .await
    };
    let nodes = &|_: &_| names.clone();
    let readers = streams.readers;
    let terminal = streams.terminal;
    let console = Console { client, tracker, step: step.number, nodes, readers, terminal };
    let ends = match wait::wait_or_cancel(id, name, console, monitor, follow).await? {
        WaitResult::Ended(ends) => ends,
        WaitResult::Left(status) => return Ok(Outcome { status: status.into(), ended: None }),
    };

    if streams.names_failed_tasks {
        outcome::report_failed_tasks(&ends);
    }
    let (exit, went_well) = summarize_step(name, ends);
    let status = outcome::exit_status(exit.map(Exit::status), went_well, monitor.interrupts.status());
    Ok(Outcome { status: status.into(), ended: Some(exit) })
}
