//! `berth replay` runs a job trace through the real planner, with no cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::{files, terminal};
use berth_formats::trace::{self, TracedJob};
use berth_ledger::AllocationUnit;
use berth_planner::replay::{Job, JobResult, Replay};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output;
use crate::output::replay::ReplayReport;

const MAX_TRACE_MIB: u64 = 256;

const AFTER_HELP: &str = "\
A CSV trace has the header submit_s,user,nodes,gpus,cpus,requested_s,actual_s.
From sacct, ask for --format JobID,User,Submit,Start,State,Timelimit,Elapsed,AllocTRES.

Examples:
  berth replay --fleet fleet.toml trace.csv
  berth replay --fleet fleet.toml --policy stricter.toml --per-job jobs.csv trace.swf";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct ReplayArgs {
    /// The nodes, and the policy
    #[arg(long, value_name = "FILE")]
    fleet: PathBuf,
    /// Try this policy in place of the fleet file's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Also write what became of each job to this file, as CSV
    #[arg(long, value_name = "FILE")]
    per_job: Option<PathBuf>,
    /// Jobs as CSV, in the Standard Workload Format, or from `sacct --parsable2`
    trace: PathBuf,
}

pub fn replay(global: &GlobalFlags, args: ReplayArgs) -> Result<ExitCode> {
    let fleet = files::read_fleet(&args.fleet)?;
    let policy = args.policy.as_deref().map(files::read_policy).transpose()?.or(fleet.policy.clone());
    let policy = policy.unwrap_or_default();
    let name = args.trace.display();
    let trace = trace::parse(&files::read_text(&args.trace, MAX_TRACE_MIB)?).malformed(&name)?;
    if !trace.ignored_columns.is_empty() {
        terminal::warn(format_args!("{name}: these columns are ignored: {}", trace.ignored_columns.join(", ")));
    }
    let whole_nodes = policy.unit == AllocationUnit::Node;
    let job = |job: &TracedJob| Job {
        submit: job.submit,
        user: job.user.clone(),
        spec: job.request_spec(whole_nodes),
        run_time: job.actual,
    };
    let jobs = Vec::from_iter(trace.jobs.iter().map(job));

    let replay = Replay::new(fleet.nodes(), Default::default(), policy).map_err(Failure::failed)?;
    let capacity = replay.capacity();
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} jobs, {eta} left");
    let bar = ProgressBar::new(jobs.len() as u64).with_style(style.expect("the template is valid"));
    let results = replay.run(&jobs, |done| bar.set_position(done as u64));
    bar.finish_and_clear();

    let mut results = results.map_err(Failure::failed)?;
    for (job, result) in jobs.iter().zip(&mut results) {
        if let JobResult::Refused(reason) = result {
            *reason = reason.replace(job.user.as_str(), trace.label(&job.user));
        }
    }
    let replayed = ReplayReport { capacity, trace, jobs, results };
    // Print first, so that the results are not lost if the file cannot be written.
    let printed = output::print(global, &replayed)?;
    if let Some(path) = args.per_job {
        files::replace(&path, &replayed.per_job())?;
    }
    Ok(printed)
}
