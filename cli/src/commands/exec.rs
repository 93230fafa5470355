//! `berth exec`, and `berth run` inside a job.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::options::{JobFlags, parse_zero_or_one};
use berth_ledger::Exit;
use berth_proto::convert;
use berth_proto::v1::{self, ending::Cause};
use clap::{Args, value_parser};
use jiff::ZonedDateTime;
use serde_json::{Value, json};

use super::attend::{self, Attendant, Attended};
use crate::args::Global;
use crate::failure::{Context, Result};
use crate::follow::{Console, Relay, StepEnd, Streams, Tracker};
use crate::session::{self, Key, Session, call, write_failure};
use crate::{assignments, request, terminal};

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
    key: Key,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub async fn exec(global: &Global, mut args: ExecArgs) -> Result<ExitCode> {
    let named = args.nodelist.as_deref().map(hostlist::expand).transpose().malformed("--nodelist")?;
    let mut streams = Streams::new(args.pty, args.input.as_deref())?;
    let mut job = request::resolve(&JobFlags::default(), &ZonedDateTime::now())?;
    job.kill_on_bad_exit = args.kill_on_bad_exit;
    assignments::take_from_command(&mut args.command, &mut job.export)?;
    let session = Session::open(global)?;
    let request = v1::ExecRequest {
        key: args.key.or_fresh(),
        id: args.id,
        work: Some(streams.add_to(request::work(&session, &job, Vec::new(), args.command)?)),
        named_nodes: convert::to_strings(named.unwrap_or_default()),
        nodes: args.nodes,
        tasks: args.ntasks,
        ..Default::default()
    };
    let allocation = session::get(&session.client, args.id, false).await?;
    run_step(global, &session.client, allocation, request, &streams).await
}

pub async fn run_step(
    global: &Global,
    client: &Client,
    allocation: v1::Allocation,
    mut request: v1::ExecRequest,
    streams: &Streams,
) -> Result<ExitCode> {
    // A task on its own has no others to stop, and its status says it all.
    let has_others = request.tasks.or(request.nodes).map_or(request.named_nodes.len() > 1, |count| count > 1);
    request.work.iter_mut().for_each(|work| work.stops_on_failure &= has_others);
    let attendant = Attendant::new(global, streams.writes_to_file)?;
    let exec = async { call!(client.allocations.exec(request)).map_err(|error| write_failure(error, &request.key)) };
    let step = attend::start(&attendant.interrupts, &request.key, exec).await?;
    attendant.guard.arm(request.id, step.number);
    let name = step_name(request.id, step.number);
    see_through(global, client, allocation, step, &name, streams, &attendant).await
}

pub fn step_name(id: u64, step: u32) -> String {
    format!("step {step} of allocation {id}")
}

/// Streams a step's input and output until it ends, and gives its status.
pub async fn see_through(
    global: &Global,
    client: &Client,
    allocation: v1::Allocation,
    step: v1::Step,
    name: &str,
    streams: &Streams,
    attendant: &Attendant,
) -> Result<ExitCode> {
    let (id, tracker) = (allocation.id, &Tracker::start(client, allocation.clone()));
    let names: Vec<_> = step.parts.iter().map(|part| part.node.clone()).collect();
    let logs = v1::LogsRequest { id, step: step.number, follow: true, ..Default::default() };
    let follow = async {
        Relay::new(client, logs, streams.sink(global, &allocation, step.slurm_number)?)
            .follow_step(&names, tracker)
            .await
    };
    let (nodes, readers, terminal) = (&|_: &_| names.clone(), streams.readers, streams.terminal);
    let console = Console { client, tracker, step: step.number, nodes, readers, terminal };
    let ends = match attend::attend(id, name, console, attendant, follow).await? {
        Attended::Ended(ends) => ends,
        Attended::Left(status) => return Ok(status.into()),
    };

    if streams.names_failed_tasks {
        attend::name_failed_tasks(&ends);
    }
    let (exit, went_well) = sum_up(name, ends);
    if global.json {
        terminal::print_json(&step_json(id, &step, exit))?;
    }
    Ok(attend::exit_status(exit.map(Exit::status), went_well, attendant.interrupts.status()).into())
}

/// Tells of all that went wrong. Gives the step's status, and whether nothing did.
pub fn sum_up(name: &str, ends: Vec<StepEnd>) -> (Option<Exit>, bool) {
    let output_is_whole = !attend::report_missing_output(&ends);
    let first_failure = attend::first_failure(&ends);
    let endings: Vec<_> = ends.into_iter().flatten().flatten().collect();
    let troubles: BTreeSet<_> = endings.iter().filter_map(|it| trouble(it, first_failure.is_some())).collect();
    for trouble in &troubles {
        terminal::note(format_args!("{name} {trouble}"));
    }
    let exit = first_failure.or(Exit::worst(endings.iter().filter_map(|ending| ending.exit?.decode())));
    (exit, output_is_whole && troubles.is_empty())
}

/// What cut a step short on one node.
fn trouble(ending: &v1::Ending, one_failed: bool) -> Option<String> {
    Some(match ending.cause() {
        Cause::Exited | Cause::Stopped if one_failed => "was stopped, because one of its tasks failed".to_owned(),
        Cause::Exited => return None,
        Cause::Deadline => "was stopped, because the allocation's time was up".to_owned(),
        Cause::Stopped => "was cancelled, or its allocation ended".to_owned(),
        Cause::OutOfMemory => "ran out of memory".to_owned(),
        Cause::BadWork => format!("could not start: {}", ending.detail),
        Cause::NodeFault | Cause::Unspecified => format!("was lost by its node: {}", ending.detail),
    })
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
