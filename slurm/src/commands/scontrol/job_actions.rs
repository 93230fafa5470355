//! `scontrol hold`, `release`, `requeue`, `suspend` and `resume`.

use std::process::ExitCode;

use berth_cli_common::connection::calls::get;
use berth_cli_common::connection::request_key::fresh_key;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::{call, terminal};
use berth_client::{Client, Role};
use berth_formats::slurm::JobRef;
use berth_ledger::{AllocationId, DependencyTarget};
use berth_proto::v1;
use berth_proto::v1::input::Content;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::keyword::keyword;
use crate::environment::connect;
use crate::model::job::SlurmJob;
use crate::model::selection::JobSelection;
use crate::signals;

pub async fn run_job_action(verb: &str, words: &[String]) -> Result<ExitCode> {
    let mut ids = Vec::new();
    let mut names = Vec::new();
    for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("job")) {
        match word.split_once('=').and_then(|(key, value)| Some((keyword(key, &["jobid", "jobname", "name"])?, value)))
        {
            Some(("jobid", list)) => ids.push(list),
            Some((_, name)) => names.push(name.to_owned()),
            None => ids.push(word),
        }
    }
    let mut jobs = JobRef::parse_list(&ids.join(",")).map_err(Failure::usage)?;
    if jobs.is_empty() && names.is_empty() {
        return Err(Failure::usage(format_args!("too few arguments for keyword: {verb}")));
    }
    // Catch SIGTERM. A job that requeues itself is sent it at once, and its tools would treat a killed `scontrol` as a
    // failure.
    let _caught = verb
        .starts_with("requeue")
        .then(|| signal(SignalKind::terminate()))
        .transpose()
        .context("cannot catch signals")?;
    let session = connect()?;
    let client = &session.client;
    let mut status = ExitCode::SUCCESS;
    for name in names {
        jobs.extend(jobs_named(&session, name).await?);
    }
    for job in jobs {
        let id = job.id;
        if let Err(failure) = apply_to_job(client, verb, job).await {
            terminal::report_failure(failure.at(format_args!("cannot {verb} job {id}")));
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// The caller's own jobs of that name, or for an operator anyone's.
async fn jobs_named(session: &Session, name: String) -> Result<Vec<JobRef>> {
    let users = Vec::from_iter((session.identity.role != Role::Operator).then(|| session.identity.name.clone()));
    let found =
        JobSelection { users, names: vec![name.clone()], ..JobSelection::default() }.fetch(&session.client).await?;
    if found.is_empty() {
        return Err(Failure::failed(format_args!("no job that waits or runs is named {name:?}")));
    }
    Ok(found.iter().map(|job| JobRef { id: job.raw_id(), tasks: None, step: None }).collect())
}

async fn apply_to_job(client: &Client, verb: &str, job: JobRef) -> Result<()> {
    if let "suspend" | "resume" = verb {
        return suspend_or_resume(client, job, if verb == "suspend" { Signal::SIGSTOP } else { Signal::SIGCONT }).await;
    }
    for id in resolve_ids(client, &job).await? {
        let key = fresh_key();
        match verb {
            "release" => {
                // Check first, because Release would also end a reservation, and is refused for a job that is not held.
                let found = get(client, id, false).await?;
                if found.held { call!(client.allocations.release(v1::ReleaseRequest { key, id }))? } else { found }
            }
            "requeue" | "requeuehold" => {
                call!(client.allocations.requeue(v1::RequeueRequest { key, id, hold: verb == "requeuehold" }))?
            }
            _ => call!(client.allocations.hold(v1::HoldRequest { key, id }))?,
        };
    }
    Ok(())
}

pub async fn resolve_ids(client: &Client, job: &JobRef) -> Result<Vec<u64>> {
    let Some(tasks) = &job.tasks else { return Ok(vec![job.id]) };
    let mut ids = Vec::new();
    for index in tasks.iter() {
        ids.push(target::resolve_id(client, DependencyTarget { id: AllocationId(job.id), index: Some(index) }).await?);
    }
    Ok(ids)
}

async fn suspend_or_resume(client: &Client, job: JobRef, signal: Signal) -> Result<()> {
    let running = JobSelection { states: vec!["RUNNING"], ..JobSelection::of(vec![job]) }.fetch(client).await?;
    if running.is_empty() {
        return Err(Failure::failed("Job is not running"));
    }
    for step in running.iter().flat_map(SlurmJob::steps) {
        signals::signal(client, &step, Content::Signal(signal as u32)).await?;
    }
    if signal == Signal::SIGSTOP {
        terminal::warn("its processes are stopped, but it stays RUNNING: it keeps its devices, and its time runs on");
    }
    Ok(())
}
