//! `srun` runs a command in the foreground: as a step if it is inside a job, and otherwise as a new job.

use std::convert::Infallible;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use berth_cli_common::connection::calls;
use berth_cli_common::connection::request_key::{fresh_key, write_failure};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::follow::Streams;
use berth_cli_common::foreground::hangup::UserMonitor;
use berth_cli_common::foreground::{job, step, wait};
use berth_cli_common::interrupts::Interrupts;
use berth_cli_common::submit::{assignments, job_paths};
use berth_cli_common::{call, terminal};
use berth_client::{CallError, Client};
use berth_formats::slurm::CommandLine;
use berth_ledger::TimeLimit;
use berth_proto::refusal::Reason;
use berth_proto::v1;

use crate::environment::{connect, global_flags, variable};
use crate::submit::step_request::{StepFlags, step_request};
use crate::submit::submission::{self, Submission};

/// How long to wait before telling the user. A step that has just ended may keep its devices for a moment, which is not
/// worth a message.
const NOTIFY_AFTER: Duration = Duration::from_secs(2);
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The job in which this `srun` should run as a step, if there is one.
pub fn enclosing_job(typed: &mut CommandLine) -> Result<Option<u64>> {
    let inherited = || ["SLURM_JOB_ID", "SLURM_JOBID"].into_iter().filter_map(variable).find(|id| !id.is_empty());
    typed
        .take_value("jobid")
        .or_else(inherited)
        .map(|id| id.parse().malformed(format_args!("the job id {id:?}")))
        .transpose()
}

pub async fn srun(mut options: CommandLine, enclosing: Option<u64>) -> Result<ExitCode> {
    if let Some(kind) = options.take_value("mpi").filter(|kind| kind != "none") {
        return Err(Failure::failed(format_args!(
            "--mpi={kind} is refused: this release has no MPI plug-ins; start the ranks with mpirun"
        )));
    }
    let command = std::mem::take(&mut options.operands);
    let name = command.first().cloned().ok_or_else(|| Failure::failed("No command given to execute."))?;
    assignments::refuse_as_program(&command)?;
    let (pty, input) = options.job.take_interactive();
    let submission = Submission::read(&mut options)?;
    let [label_lines, is_test] = ["label", "test-only"].map(|flag| options.take_switch(flag));
    if enclosing.is_none() && options.has("relative") {
        return Err(Failure::usage("--relative counts the nodes of a job, and this is not inside one"));
    }
    let stops_on_failure =
        options.take_optional_value("kill-on-bad-exit").is_some_and(|value| value.as_deref() != Some("0"));
    let flags = StepFlags::take(&mut options)?;
    options.finish(&["unbuffered", "disable-status", "quit-on-interrupt"])?;
    let mut streams = Streams::new(pty, input.as_deref())?.with_files(&submission.job)?;
    streams.names_failed_tasks = true;
    let global = &global_flags();
    let session = connect()?;
    let client = &session.client;
    let gpu_binding = submission.gpu_bind.clone().map(|(_, binding)| binding);
    let work = submission.work(&session, Vec::new(), command)?;
    let work = streams.add_to(v1::Work { label_lines, stops_on_failure, gpu_binding, ..work });

    if let Some(id) = enclosing.filter(|_| !is_test) {
        return run_step(client, id, &submission, flags, work, &streams).await;
    }
    let request = submission.request(client, &name, work).await?;
    job_paths::check_job(&session, &submission.job, &request)?;
    if is_test {
        return submission::print_forecast(client, request).await;
    }
    let monitor = UserMonitor::new(global, streams.writes_to_file)?;
    let started = async {
        let created = wait::await_answer(&monitor.interrupts, &request.key, calls::create(client, &request)).await?;
        monitor.cancel_guard.arm(created.id, 0);
        monitor.while_waiting(submission.await_start(client, created, &monitor.interrupts)).await
    };
    let started = started.await.map_err(|failure| failure.at("Unable to allocate resources"))?;
    Ok(job::follow_job(global, client, started, &streams, &monitor).await?.status)
}

/// Runs `work` as a step of the job `id`.
async fn run_step(
    client: &Client,
    id: u64,
    submission: &Submission,
    flags: StepFlags,
    work: v1::Work,
    streams: &Streams,
) -> Result<ExitCode> {
    let global = &global_flags();
    let cannot_create = |failure: Failure| failure.at(format_args!("Unable to create step for job {id}"));
    let allocation = calls::get(client, id, false).await.map_err(cannot_create)?;
    // With --jobid, this process's variables may be those of another job.
    let is_inside_job = variable("SLURM_JOB_ID") == Some(id.to_string());
    let inherited_tasks = variable("SLURM_NTASKS").filter(|_| is_inside_job).and_then(|tasks| tasks.parse().ok());
    let layout = step_request(&allocation, &submission.job, flags, inherited_tasks).map_err(cannot_create)?;
    job_paths::check_step(&allocation, &submission.job, &work)?;
    let request = v1::ExecInheritedRequest { key: submission.key.clone(), work: Some(work), ..layout };

    let monitor = UserMonitor::new(global, streams.writes_to_file)?;
    let starting = start_step_when_free(client, &request, submission, &monitor.interrupts);
    let step = monitor.while_waiting(starting).await.map_err(cannot_create)?;
    monitor.cancel_guard.arm(id, step.number);
    let name = format!("step {id}.{}", step.slurm_number);
    let cancel = v1::CancelRequest { key: fresh_key(), id, step: step.number, array_index: None };
    tokio::select! {
        outcome = step::follow_step(global, client, allocation, &step, &name, streams, &monitor) => Ok(outcome?.status),
        never = cancel_after(submission.job.spec.limit, client, &cancel, &name) => match never {},
    }
}

/// Cancels the step at its time limit. The cluster enforces only a job's limit, so this process enforces a step's.
async fn cancel_after(limit: TimeLimit, client: &Client, request: &v1::CancelRequest, name: &str) -> Infallible {
    if let TimeLimit::Exactly(span) = limit {
        tokio::time::sleep(Duration::from_millis(span.millis())).await;
        terminal::note(format_args!("error: {name} CANCELLED DUE TO TIME LIMIT"));
        wait::cancel(client, request, name).await;
    }
    std::future::pending().await
}

/// Starts the step once the job's other steps leave room for it.
async fn start_step_when_free(
    client: &Client,
    request: &v1::ExecInheritedRequest,
    submission: &Submission,
    interrupts: &Interrupts,
) -> Result<v1::Step> {
    let id = request.id;
    let began = Instant::now();
    let mut has_notified = false;
    loop {
        let exec = async { Ok(call!(client.allocations.exec_inherited(*request))) };
        match wait::await_answer(interrupts, &request.key, exec).await? {
            Ok(step) => {
                if has_notified {
                    submission.note(format_args!("Step created for job {id}"));
                }
                return Ok(step);
            }
            Err(CallError::Refused(status)) if Reason::Busy.matches(&status) => {}
            Err(error) => return Err(write_failure(error, &request.key)),
        }
        let waited = began.elapsed();
        if submission.start_timeout.is_some_and(|start_timeout| waited >= start_timeout) {
            return Err(Failure::failed("Requested nodes are busy"));
        } else if waited >= NOTIFY_AFTER && !has_notified {
            has_notified = true;
            submission.note(format_args!(
                "Job {id} step creation temporarily disabled, retrying (its other steps have the CPUs or GPUs; \
                 --exact takes fewer, and --overlap shares them)"
            ));
        }
        tokio::select! {
            () = tokio::time::sleep((waited / 8).clamp(MIN_PAUSE, MAX_PAUSE)) => {}
            () = interrupts.clone().first() => return Err(Failure::failed("Cancelled pending job step")),
        }
    }
}
