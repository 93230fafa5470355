//! `berth logs` prints a job's output.

use std::process::ExitCode;

use berth_cli_common::allocation::{is_waiting, status_sentence, title};
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::follow::{OutputRelay, Sink, Tracker};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_ledger::{DependencyTarget, NodeName};
use berth_proto::v1;
use clap::Args;

const AFTER_HELP: &str = "\
With --json, each piece of output is one line of JSON with \"node\", \"stream\" and \"text\".

Examples:
  berth logs -f 7
  berth logs 7 --step 2 --node gpu02";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct LogsArgs {
    /// A job; with --step, it may also be a reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// Wait for it to start, and print what it writes until it ends
    #[arg(short, long)]
    follow: bool,
    /// Which step: those that `exec` or `run` started inside it count from 1, and 0 is the job's own command
    #[arg(long, value_name = "N", default_value_t = 0)]
    step: u32,
    /// Only this node's output [default: every node for a job of `berth run`, otherwise the first]
    #[arg(long)]
    node: Option<NodeName>,
    /// Read a batch job's separate error file
    #[arg(long)]
    stderr: bool,
}

pub async fn logs(global: &GlobalFlags, args: LogsArgs) -> Result<ExitCode> {
    let LogsArgs { id, follow, step, node, stderr } = args;
    let client = &Session::open(global)?.client;
    let allocation =
        if follow { target::wait_for_own_record(client, id).await? } else { target::get(client, id, false).await? };
    let id = allocation.id;
    let mut allocation = check_has_output(allocation, step)?;
    let nodes = |allocation: &v1::Allocation| nodes_with_output(allocation, step, node.as_ref());
    let request = v1::LogsRequest { id, step, follow, error_file: stderr, ..Default::default() };
    let mut relay = OutputRelay::new(client, request, if global.json { Sink::Json } else { Sink::PLAIN });
    let has_started = |allocation: &v1::Allocation| !is_waiting(allocation) && !allocation.nodes.is_empty();

    let mut ends = Vec::new();
    if follow && step == 0 {
        (allocation, ends) = relay.follow_job(nodes, &Tracker::start(client, allocation)).await?;
    } else if follow && has_started(&allocation) {
        ends = relay.follow_step(&nodes(&allocation), &Tracker::start(client, allocation.clone())).await?;
    } else if has_started(&allocation) {
        ends = relay.copy(&nodes(&allocation), global.timeout).await?;
    }
    if !has_started(&allocation) {
        return Err(Failure::failed(format_args!("there is no output: {}", status_sentence(&allocation))));
    }
    let mut status = ExitCode::SUCCESS;
    for missing in ends.into_iter().filter_map(Result::err) {
        status = terminal::report_failure(Failure::failed(missing));
    }
    Ok(status)
}

pub fn check_has_output(allocation: v1::Allocation, step: u32) -> Result<v1::Allocation> {
    if allocation.kind() == v1::Kind::Array {
        let id = allocation.id;
        return Err(Failure::failed(format_args!("array {id} has no output of its own; name a task, as in {id}_0")));
    }
    if allocation.kind() == v1::Kind::Reservation && step == 0 {
        let title = title(&allocation);
        return Err(Failure::failed(format_args!(
            "{title} has no command of its own; name one of its steps with --step"
        )));
    }
    Ok(allocation)
}

pub fn nodes_with_output(allocation: &v1::Allocation, step: u32, named: Option<&NodeName>) -> Vec<String> {
    if let Some(node) = named {
        return vec![node.to_string()];
    }
    // A job of `berth run` writes on all of its nodes. For a batch job or a step, the default is the first node.
    let count = if step == 0 && allocation.log_files.is_none() { usize::MAX } else { 1 };
    allocation.nodes.iter().take(count).map(|share| share.name.clone()).collect()
}
