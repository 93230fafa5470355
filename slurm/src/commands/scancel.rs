//! `scancel` cancels jobs and steps, or sends them a signal.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_cli_common::connection::request_key::fresh_key;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::text::escape;
use berth_cli_common::{call, terminal};
use berth_client::{Client, Role};
use berth_formats::options::parse_signal;
use berth_formats::slurm::{CommandLine, StepRef};
use berth_proto::v1;
use berth_proto::v1::input::Content;
use futures::{StreamExt, stream};
use nix::sys::signal::Signal;

use crate::environment::connect;
use crate::model::job::SlurmJob;
use crate::model::selection::JobSelection;
use crate::signals;

const MAX_CONCURRENT_CALLS: usize = 32;

pub async fn scancel(mut options: CommandLine) -> Result<ExitCode> {
    // In other commands an empty list matches anything, but here that would cancel everything.
    if let Some(flag) = options.first_blank_flag() {
        return Err(Failure::usage(format_args!("--{flag} is empty, so nothing is cancelled")));
    } else if options.has_blank_operand() {
        return Err(Failure::usage("Invalid job id: it is empty, so nothing is cancelled"));
    }
    let [only_script, full, is_interactive, is_quiet] =
        ["batch", "full", "interactive", "quiet"].map(|flag| options.take_switch(flag));
    let signal = options.take_value("signal").map(|name| parse_signal(&name)).transpose().malformed("--signal")?;
    let session = connect()?;
    let named = options.operands.join(",");
    let client = &session.client;
    let has_filter = options.has("partition");
    let mut selection = JobSelection::read(&mut options, &session, &named).await?;
    options.finish(&["ctld", "hurry"])?;
    if selection.jobs.is_empty() && selection.users.is_empty() {
        if !selection.has_conditions() && !has_filter {
            return Err(Failure::usage("No job identification provided"));
        }
        if session.identity.role != Role::Operator {
            selection.users.push(session.identity.name.clone());
        }
    }
    selection.lists_tasks_separately = true;
    let mut jobs = selection.fetch(client).await?;
    jobs.retain(|job| !is_interactive || is_confirmed(job));

    let failures = match signal.filter(|&signal| i32::from(signal) != Signal::SIGKILL as i32) {
        None => cancel(client, &selection, &jobs, is_interactive).await,
        Some(_) if jobs.is_empty() && !selection.jobs.is_empty() && !is_quiet && !is_interactive => {
            vec![Failure::failed(format_args!("Kill job error on job id {named}: Invalid job id specified"))]
        }
        Some(signal) => {
            let each = jobs.iter().map(|job| signal_job(client, &selection, job, signal.into(), (only_script, full)));
            failures_of(each).await
        }
    };
    let status = if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    for failure in failures {
        terminal::report_failure(failure);
    }
    Ok(status)
}

fn is_confirmed(job: &SlurmJob) -> bool {
    let question = format!("Cancel job_id={} name={} partition={} [y/n]? ", job.id(), job.record.name, job.partition());
    let mut answer = String::new();
    terminal::print_text(&escape(&question)).is_ok()
        && std::io::stdin().read_line(&mut answer).is_ok()
        && answer.trim_start().starts_with(['y', 'Y'])
}

/// Cancels the jobs. Pending ones go first, so that none of them starts on the devices that a running one frees.
async fn cancel(client: &Client, selection: &JobSelection, jobs: &[SlurmJob], was_picked: bool) -> Vec<Failure> {
    let mut failures = Vec::new();
    for is_pending in [true, false] {
        let round = jobs.iter().filter(|job| job.is_pending() == is_pending);
        let targets = BTreeSet::from_iter(round.flat_map(|job| targets_of(job, selection, was_picked)));
        let calls = targets.into_iter().map(|CancelTarget { id, array_index, step }| async move {
            let request = v1::CancelRequest { key: fresh_key(), id, step, array_index };
            call!(client.allocations.cancel(request)).map(drop).context(format_args!("Kill job error on job id {id}"))
        });
        failures.extend(failures_of(calls).await);
    }
    failures
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CancelTarget {
    id: u64,
    array_index: Option<u32>,
    /// 0 is the whole job.
    step: u32,
}

/// What to cancel for one row. `was_picked` says that the user confirmed this row, and perhaps not its siblings.
fn targets_of(job: &SlurmJob, selection: &JobSelection, was_picked: bool) -> Vec<CancelTarget> {
    let whole = |id| CancelTarget { id, array_index: None, step: 0 };
    let array = job.array_id();
    let references = Vec::from_iter(selection.references_to(job));
    let names_array = references.is_empty()
        || references.iter().any(|named| named.id == array && named.tasks.is_none() && named.step.is_none());
    if names_array && !was_picked && !selection.has_conditions() {
        return vec![whole(array)];
    }
    let names_only_steps = !references.is_empty() && references.iter().all(|named| named.step.is_some());
    if names_only_steps {
        let steps = job.steps().into_iter().filter(|step| selection.matches_step(step));
        return steps.map(|step| CancelTarget { step: step.number, ..whole(job.record.id) }).collect();
    }
    match &job.tasks {
        Some(tasks) => tasks.iter().map(|index| CancelTarget { array_index: Some(index), ..whole(array) }).collect(),
        None => vec![whole(job.record.id)],
    }
}

/// Runs the calls, several at a time, and returns their failures in order.
async fn failures_of(calls: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Vec<Failure> {
    let results: Vec<_> = stream::iter(calls).buffered(MAX_CONCURRENT_CALLS).collect().await;
    results.into_iter().filter_map(Result::err).collect()
}

/// Sends a signal to a job's steps. As in Slurm, the batch script gets it only with `--batch`, which signals nothing
/// else, or with `--full`.
async fn signal_job(
    client: &Client,
    selection: &JobSelection,
    job: &SlurmJob,
    signal: u32,
    (only_script, full): (bool, bool),
) -> Result<()> {
    let at = |failure: Failure| failure.at(format_args!("Kill job error on job id {}", job.id()));
    if job.is_pending() && selection.references_to(job).any(|named| named.tasks.is_some() || job.indices().is_none()) {
        return Err(at(Failure::failed("Job is pending execution")));
    }
    let names_script = selection.references_to(job).any(|named| named.step == Some(StepRef::Batch));
    for step in job.steps().iter().filter(|step| job.state() == "RUNNING" && selection.matches_step(step)) {
        let content = match step.is_script() {
            _ if full => Content::Signal(signal),
            true if only_script || names_script => Content::TaskSignal(signal),
            false if !only_script => Content::Signal(signal),
            _ => continue,
        };
        signals::signal(client, step, content).await.map_err(at)?;
    }
    Ok(())
}
