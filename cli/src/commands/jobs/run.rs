//! `berth run` runs a command in the foreground: as a new job, or as a step if it is inside one.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::follow::Streams;
use berth_cli_common::foreground::hangup::UserMonitor;
use berth_cli_common::foreground::job::follow_job;
use berth_cli_common::foreground::wait;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::{assignments, job_paths, request};
use berth_cli_common::text::or_empty;
use berth_formats::options::{JobFlags, ResolvedJob};
use berth_ledger::{Start, TimeLimit};
use berth_proto::v1;
use berth_proto::v1::exec_inherited_request::Inherit;
use clap::Args;
use jiff::ZonedDateTime;

use super::exec;
use crate::flags::KeyFlag;
use crate::output;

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
    key: KeyFlag,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    flags: JobFlags,
}

pub async fn run(global: &GlobalFlags, RunArgs { key, mut command, mut flags }: RunArgs) -> Result<ExitCode> {
    let (pty, input) = flags.take_interactive();
    let mut job = request::resolve(&flags, &ZonedDateTime::now())?;
    let program_may_be_secret = assignments::end_with_empty_value(&command);
    assignments::take_from_command(&mut command, &mut job.export)?;
    if job.spec.options.array.is_some() {
        return Err(Failure::usage("--array: `berth run` follows one job; use `berth submit` for an array"));
    }
    let mut streams = Streams::new(pty, input.as_deref())?.with_files(&job)?;
    let session = Session::open(global)?;
    let client = &session.client;
    let key = key.or_fresh();
    let program = command.first().filter(|_| !program_may_be_secret);
    let name = or_empty(request::job_name(&job, program.map_or("", String::as_str)));
    let work = streams.add_to(request::build_work(&session, &job, Vec::new(), command)?);

    if let Some(id) = enclosing_job()?.filter(|_| job.spec.options.within.is_none()) {
        let allocation = calls::get(client, id, false).await?;
        job_paths::check_step(&allocation, &job, &work)?;
        let request = v1::ExecInheritedRequest { key, work: Some(work), ..step_request(&allocation, &job) };
        let start = async { call!(client.allocations.exec_inherited(request)) };
        return exec::run_step(global, client, allocation, &request.key, start, &streams).await;
    }

    let request = v1::CreateRequest { key, name, request: Some((&job.spec).into()), work: Some(work), log_files: None };
    job_paths::check_job(&session, &job, &request)?;
    let monitor = UserMonitor::new(global, streams.writes_to_file)?;
    let created = wait::await_answer(&monitor.interrupts, &request.key, calls::create(client, &request)).await?;
    monitor.cancel_guard.arm(created.id, 0);
    let outcome = follow_job(global, client, created, &streams, &monitor).await?;
    if let Some(ended) = outcome.ended.filter(|_| global.json) {
        output::print(global, &ended)?;
    }
    Ok(outcome.status)
}

fn enclosing_job() -> Result<Option<u64>> {
    const VARIABLE: &str = "BERTH_JOB_ID";
    std::env::var(VARIABLE).ok().filter(|id| !id.is_empty()).map(|id| id.parse().malformed(VARIABLE)).transpose()
}

/// Also warns of the flags that a step cannot follow.
fn step_request(allocation: &v1::Allocation, job: &ResolvedJob) -> v1::ExecInheritedRequest {
    let asked = &job.spec.resources;
    request::warn_ignored(
        [
            ("the number of CPUs", asked.names_cpu_count()),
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
    let inherit = Some(Inherit::LikeRun(asked.into()));
    v1::ExecInheritedRequest { id: allocation.id, inherit, ..Default::default() }
}
