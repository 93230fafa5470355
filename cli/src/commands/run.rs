//! `berth run`

use std::process::ExitCode;

use berth_formats::options::{JobFlags, ResolvedJob};
use berth_ledger::{Start, TimeLimit};
use berth_proto::v1::{self, State, ending};
use clap::Args;
use jiff::ZonedDateTime;

use super::attend::{self, Attendant, Attended};
use super::exec;
use crate::args::Global;
use crate::failure::{Context, Result};
use crate::follow::{Console, Relay, StepEnd, Streams, Tracker};
use crate::render::allocation::progress;
use crate::render::optional;
use crate::session::{self, Key, Session};
use crate::{assignments, job_paths, request, terminal};

const AFTER_HELP: &str = "\
The command runs once for each task, and a task that fails stops the others. NAME=value before it sets a variable. \
Ctrl-C or closing the terminal cancels it, and SIGUSR1, SIGUSR2 and SIGQUIT are passed on. With --pty, \
type ~. at the start of a line to detach. Inside a job, it runs on that job's devices. \
With --json its output goes to standard error, and the ended job to standard output.

Examples:
  berth run -t15m -c24 -g 1 python train.py --epochs 3
  berth run -g 1 --pty bash
  berth run -N2 --gres gpu:h100:4 hostname";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct RunArgs {
    #[command(flatten)]
    key: Key,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    flags: JobFlags,
}

pub async fn run(global: &Global, RunArgs { key, mut command, mut flags }: RunArgs) -> Result<ExitCode> {
    let (pty, input) = flags.take_interactive();
    let mut job = request::resolve(&flags, &ZonedDateTime::now())?;
    let program_may_be_secret = assignments::end_with_empty_value(&command);
    assignments::take_from_command(&mut command, &mut job.export)?;
    if job.spec.options.array.is_some() {
        return Err(crate::failure::Failure::usage(
            "--array: `berth run` follows one job; use `berth submit` for an array",
        ));
    }
    let mut streams = Streams::new(pty, input.as_deref())?.with_files(&job)?;
    let session = Session::open(global)?;
    let (client, key) = (&session.client, key.or_fresh());
    let program = command.first().filter(|_| !program_may_be_secret);
    let name = optional(request::name_after(&job, program.map_or("", String::as_str)));
    let work = streams.add_to(request::work(&session, &job, Vec::new(), command)?);

    if let Some(id) = enclosing_job()?.filter(|_| job.spec.options.within.is_none()) {
        let allocation = session::get(client, id, false).await?;
        job_paths::check_step(&allocation, &job, &work)?;
        let request = v1::ExecRequest { key, work: Some(work), ..step_of(&allocation, &job) };
        return exec::run_step(global, client, allocation, request, &streams).await;
    }

    let request = v1::CreateRequest { key, name, request: Some((&job.spec).into()), work: Some(work), log_files: None };
    job_paths::check_job(&session, &job, &request)?;
    let attendant = Attendant::new(global, streams.writes_to_file)?;
    let created = attend::start(&attendant.interrupts, &request.key, session::create(client, &request)).await?;
    attendant.guard.arm(created.id, 0);
    see_through(global, client, created, &streams, &attendant).await
}

/// Streams a job's input and output until it ends, and gives its status.
pub async fn see_through(
    global: &Global,
    client: &berth_client::Client,
    created: v1::Allocation,
    streams: &Streams,
    attendant: &Attendant,
) -> Result<ExitCode> {
    let (id, tracker) = (created.id, &Tracker::start(client, created.clone()));
    let logs = v1::LogsRequest { id, follow: true, ..Default::default() };
    let nodes = &|job: &v1::Allocation| job.nodes.iter().map(|share| share.name.clone()).collect();
    let follow =
        async { Relay::new(client, logs, streams.sink(global, &created, 0)?).follow_job(nodes, tracker).await };
    let console = Console { client, tracker, step: 0, nodes, readers: streams.readers, terminal: streams.terminal };
    let (ended, ends) = match attend::attend(id, &format!("job {id}"), console, attendant, follow).await? {
        Attended::Ended(ended) => ended,
        Attended::Left(status) => return Ok(status.into()),
    };

    if streams.names_failed_tasks {
        attend::name_failed_tasks(&ends);
    }
    let output_is_whole = !attend::report_missing_output(&ends);
    let first_failure = attend::first_failure(&ends).map(berth_ledger::Exit::status);
    let stopped_others = ends.iter().flatten().flatten().any(|ending| ending.cause() == ending::Cause::Stopped);
    if let Some(status) = first_failure.filter(|_| stopped_others && ended.reason.is_empty()) {
        terminal::note(format_args!("job {id} was stopped, because one of its tasks failed with status {status}"));
    } else if !status_says_it_all(&ended, &ends) {
        terminal::note(progress(&ended));
    }
    if global.json {
        terminal::print(global, &ended)?;
    }
    let own = ended.exit_code.map(|code| u8::try_from(code).unwrap_or(u8::MAX));
    let own = first_failure.or(own);
    Ok(attend::exit_status(own, ended.state() == State::Completed && output_is_whole, attendant.interrupts.status())
        .into())
}

fn status_says_it_all(ended: &v1::Allocation, ends: &[StepEnd]) -> bool {
    let exited = |end: &StepEnd| matches!(end, Ok(Some(ending)) if ending.cause() == ending::Cause::Exited);
    match ended.state() {
        State::Completed => true,
        State::Failed => ended.exit_code.is_some() && ended.signal.is_none() && ends.iter().all(exited),
        _ => false,
    }
}

fn enclosing_job() -> Result<Option<u64>> {
    const VARIABLE: &str = "BERTH_JOB_ID";
    std::env::var(VARIABLE).ok().filter(|id| !id.is_empty()).map(|id| id.parse().malformed(VARIABLE)).transpose()
}

/// A step has all of its job's tasks, unless the flags say how many or where.
fn step_of(allocation: &v1::Allocation, job: &ResolvedJob) -> v1::ExecRequest {
    let asked = &job.spec.resources;
    request::ignore(
        [
            ("the number of CPUs", asked.cpus_per_task.or(asked.cpus_per_gpu).is_some()),
            ("the amount of memory", asked.memory.is_some()),
            ("the number of GPUs", asked.gpus.is_some()),
            ("--exclusive", asked.exclusive),
            ("--partition", !asked.partitions.is_empty()),
            ("the layout of tasks", asked.layout != Default::default()),
            ("--constraint", !asked.features.is_empty() || !asked.feature_choices.is_empty()),
            ("--exclude", !asked.excluded_nodes.is_empty()),
            ("--job-name", job.name.is_some()),
            ("the time limit", job.spec.limit != TimeLimit::Default),
            ("each of the job's terms", job.spec.options != berth_ledger::JobOptions::default()),
            ("the start time", job.spec.start != Start::Earliest),
        ],
        &format!("inside job {}, a command shares that job's devices and time", allocation.id),
    );
    let all_nodes = allocation.nodes.len() as u32;
    let named = (!asked.named_nodes.is_empty()).then_some(asked.named_nodes.len() as u32);
    let nodes = asked.nodes.map(|range| all_nodes.clamp(range.min, range.max));
    let (nodes, tasks) = match (nodes.or(named), asked.tasks, asked.tasks_per_node) {
        (None, None, None) => (Some(all_nodes), Some(allocation.nodes.iter().map(|share| share.tasks).sum())),
        (None, Some(tasks), Some(each)) => (Some(tasks.div_ceil(each)), Some(tasks)),
        (used, None, Some(each)) => {
            (Some(used.unwrap_or(all_nodes)), Some(used.unwrap_or(all_nodes).saturating_mul(each)))
        }
        (_, tasks, _) => (nodes, tasks),
    };
    let named_nodes = berth_proto::convert::to_strings(&asked.named_nodes);
    v1::ExecRequest { id: allocation.id, named_nodes, nodes, tasks, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::{Cli, Command};

    #[test]
    fn a_step_has_all_of_its_jobs_tasks_unless_the_flags_say_otherwise() {
        let share = |tasks| v1::Share { tasks, ..Default::default() };
        let allocation = v1::Allocation { nodes: vec![share(4), share(4), share(2)], ..Default::default() };
        for (flags, nodes, tasks) in [
            ("", Some(3), Some(10)),
            ("-n1", None, Some(1)),
            ("-N2", Some(2), None),
            ("-N1-8", Some(3), None),
            ("-w n2", None, None),
            ("--ntasks-per-node 2", Some(3), Some(6)),
            ("-w n[1-2] --ntasks-per-node 2", Some(2), Some(4)),
            ("-n3 --ntasks-per-node 2", Some(2), Some(3)),
        ] {
            let cli = Cli::parse_from(format!("berth run {flags} true").split_whitespace());
            let Command::Run(args) = cli.command else { unreachable!() };
            let step = step_of(&allocation, &args.flags.resolve(&ZonedDateTime::now()).unwrap());
            assert_eq!((step.nodes, step.tasks), (nodes, tasks), "{flags}");
        }
    }
}
