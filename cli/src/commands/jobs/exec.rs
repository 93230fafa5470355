//! `berth exec` runs a command as a step of a running allocation.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::follow::Streams;
use berth_cli_common::foreground::hangup::UserMonitor;
use berth_cli_common::foreground::step::{follow_step, step_name};
use berth_cli_common::foreground::wait;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::{assignments, request};
use berth_cli_common::terminal;
use berth_client::{CallError, Client};
use berth_formats::hostlist;
use berth_formats::options::{JobFlags, parse_zero_or_one};
use berth_ledger::Exit;
use berth_proto::{convert, v1};
use clap::{Args, value_parser};
use jiff::ZonedDateTime;
use serde_json::{Value, json};

use crate::flags::KeyFlag;

const AFTER_HELP: &str = "\
Ctrl-C stops the command and keeps the allocation. With --json its output goes to standard error.

Examples:
  berth exec 7 nvidia-smi -L
  berth exec 7 --pty bash
  berth exec 7 -N2 -n8 python train.py";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct ExecArgs {
    /// A running job or reservation of yours
    id: u64,
    /// How many of its nodes to use [default: as few as hold the tasks]
    #[arg(short = 'N', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Number of tasks [default: one on each node used]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    ntasks: Option<u32>,
    /// Which of its nodes to use, such as gpu[01-02]
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Give the first task a terminal; type ~. at the start of a line to detach
    #[arg(long)]
    pty: bool,
    /// Which tasks read its standard input: all, 0 or none [default: all]
    #[arg(short = 'i', long, value_name = "TASKS")]
    input: Option<String>,
    /// 1 stops the other tasks when one fails, and 0 lets them go on [default: 1]
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    #[arg(value_parser = parse_zero_or_one)]
    kill_on_bad_exit: Option<bool>,
    #[command(flatten)]
    key: KeyFlag,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub async fn exec(global: &GlobalFlags, mut args: ExecArgs) -> Result<ExitCode> {
    let named = args.nodelist.as_deref().map(hostlist::expand).transpose().malformed("--nodelist")?;
    let mut streams = Streams::new(args.pty, args.input.as_deref())?;
    let mut job = request::resolve(&JobFlags::default(), &ZonedDateTime::now())?;
    job.kill_on_bad_exit = args.kill_on_bad_exit;
    assignments::take_from_command(&mut args.command, &mut job.export)?;
    let session = Session::open(global)?;
    let request = v1::ExecRequest {
        key: args.key.or_fresh(),
        id: args.id,
        work: Some(streams.add_to(request::build_work(&session, &job, Vec::new(), args.command)?)),
        named_nodes: convert::to_strings(named.unwrap_or_default()),
        nodes: args.nodes,
        tasks: args.ntasks,
        ..Default::default()
    };
    let client = &session.client;
    let allocation = calls::get(client, args.id, false).await?;
    let start = async { call!(client.allocations.exec(request)) };
    run_step(global, client, allocation, &request.key, start, &streams).await
}

/// Starts a step by the call `start`, which has the request key `key`, and follows it to its end.
pub async fn run_step(
    global: &GlobalFlags,
    client: &Client,
    allocation: v1::Allocation,
    key: &str,
    start: impl Future<Output = Result<v1::Step, CallError>>,
    streams: &Streams,
) -> Result<ExitCode> {
    let monitor = UserMonitor::new(global, streams.writes_to_file)?;
    let id = allocation.id;
    let started = async { start.await.map_err(|error| write_failure(error, key)) };
    let step = wait::await_answer(&monitor.interrupts, key, started).await?;
    monitor.cancel_guard.arm(id, step.number);
    let name = step_name(id, step.number);
    let outcome = follow_step(global, client, allocation, &step, &name, streams, &monitor).await?;
    if let Some(exit) = outcome.ended.filter(|_| global.json) {
        terminal::print_json(&step_json(id, &step, exit))?;
    }
    Ok(outcome.status)
}

fn step_json(id: u64, step: &v1::Step, exit: Option<Exit>) -> Value {
    json!({
        "id": id,
        "step": step.number,
        "nodes": Value::from_iter(step.parts.iter().map(|part| json!({"name": part.node, "tasks": part.tasks}))),
        "exit_code": exit.map(Exit::status),
        "signal": if let Some(Exit::Signal(signal)) = exit { Some(signal) } else { None },
    })
}
