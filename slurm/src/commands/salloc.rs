//! `salloc` holds devices while a command runs on this host.
//!
//! Its allocation is a job and not a reservation, so that it starts as soon as it can. The job's script does nothing
//! but wait to be told which status to exit with.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use berth_cli_common::allocation::has_ended;
use berth_cli_common::connection::calls;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::follow::Tracker;
use berth_cli_common::foreground::hangup::UserMonitor;
use berth_cli_common::foreground::wait;
use berth_cli_common::interrupts::is_hangup_ignored;
use berth_cli_common::submit::{assignments, job_paths};
use berth_cli_common::terminal;
use berth_cli_common::text::or_empty;
use berth_client::Client;
use berth_formats::options::parse_signal;
use berth_formats::slurm::CommandLine;
use berth_ledger::Exit;
use berth_proto::convert::format_per_node_counts;
use berth_proto::v1;
use berth_proto::v1::input::Content;
use berth_proto::v1::work::Readers;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use crate::environment::{cluster_name, connect, global_flags, variable};
use crate::output::notation::compress_hosts;
use crate::signals;
use crate::submit::submission::{self, GPU_BIND_VARIABLE, Submission};

const PLACEHOLDER_SCRIPT: &str = "#!/bin/sh\nread -r status\nexit \"$status\"\n";

pub async fn salloc(mut options: CommandLine) -> Result<ExitCode> {
    let submission = Submission::read(&mut options)?;
    let signal =
        options.take_optional_value("kill-command").map(|name| parse_signal(name.as_deref().unwrap_or("TERM")));
    let signal =
        signal.transpose().malformed("--kill-command")?.and_then(|number| Signal::try_from(i32::from(number)).ok());
    let has_command = !options.take_switch("no-shell");
    options.finish(&["no-bell"])?;
    assignments::refuse_as_program(&options.operands)?;
    if let Some(directory) = &submission.job.directory {
        job_paths::check_directory(directory);
    }
    let is_shell = options.operands.is_empty();
    let words = if is_shell { vec![variable("SHELL").unwrap_or_else(|| "/bin/sh".into())] } else { options.operands };

    let session = connect()?;
    let client = &session.client;
    let work = v1::Work {
        script: PLACEHOLDER_SCRIPT.into(),
        directory: "/".into(),
        readers: Readers::First.into(),
        ..Default::default()
    };
    let mut request = submission.request(client, if is_shell { "interactive" } else { &words[0] }, work).await?;
    request.log_files = Some(v1::LogFiles { stdout: "/dev/null".into(), ..Default::default() });
    let monitor = UserMonitor::new(&global_flags(), false)?;
    let created = wait::await_answer(&monitor.interrupts, &request.key, calls::create(client, &request)).await;
    let created = created.map_err(|failure| failure.at("Job submit/allocate failed"))?;
    monitor.cancel_guard.arm(created.id, 0);
    let started = monitor.while_waiting(submission.await_start(client, created, &monitor.interrupts)).await?;
    let id = started.id;
    submission.note(format_args!("Granted job allocation {id}"));
    if !has_command {
        return Ok(ExitCode::SUCCESS);
    }

    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(submission::origin_variables());
    let gpu_bind = or_empty(submission.gpu_bind.as_ref().map(|(text, _)| text));
    for (name, value) in job_variables(&started).into_iter().chain([(GPU_BIND_VARIABLE, gpu_bind)]) {
        if value.is_empty() {
            command.env_remove(name);
        } else {
            command.env(name, value);
        }
    }
    if let Some(directory) = &submission.job.directory {
        command.current_dir(directory);
    }
    let tracker = Tracker::start(client, started);
    let status = run_local_command(command, &tracker, signal.or(is_shell.then_some(Signal::SIGHUP))).await;
    if let Some(running) = tracker.latest().filter(|job| job.state() == v1::State::Running) {
        submission.note(format_args!("Relinquishing job allocation {id}"));
        relinquish(client, &running, &tracker, *status.as_ref().unwrap_or(&1)).await?;
    }
    status.map(Into::into).map_err(|failure| failure.at(&words[0]))
}

/// Runs the command on this host, and returns its status. It is sent `signal` if the allocation ends first.
async fn run_local_command(mut command: Command, tracker: &Tracker, signal: Option<Signal>) -> Result<u8> {
    use tokio::signal::unix::{SignalKind, signal as arrivals};
    let catch = |kind| arrivals(kind).context("cannot catch signals");
    let mut hangup = (!is_hangup_ignored()).then(|| catch(SignalKind::hangup())).transpose()?;
    let mut terminate = catch(SignalKind::terminate())?;
    let mut child = command.spawn().map_err(Failure::failed)?;
    let pid = child.id().map(|id| Pid::from_raw(id as i32));
    let mut has_allocation = true;
    loop {
        let to_send = tokio::select! {
            status = child.wait() => {
                let status = status.map_err(Failure::failed)?;
                let own = Exit::Code(status.code().unwrap_or_default() as u8);
                return Ok(status.signal().map_or(own, |signal| Exit::Signal(signal as u8)).status());
            }
            ended = tracker.until(has_ended), if has_allocation => {
                let ended = ended?;
                has_allocation = false;
                terminal::note(match ended.state() {
                    v1::State::Timeout => format!("Job {} has exceeded its time limit and its allocation has been revoked.", ended.id),
                    _ => format!("Job allocation {} has been revoked.", ended.id),
                });
                signal
            }
            Some(()) = async { hangup.as_mut()?.recv().await } => Some(Signal::SIGHUP),
            _ = terminate.recv() => Some(Signal::SIGTERM),
        };
        if let Some((pid, signal)) = pid.zip(to_send) {
            let _ = kill(pid, signal);
        }
    }
}

/// Ends the job with `status`. If its node cannot be reached to pass that on, the job is cancelled instead.
async fn relinquish(client: &Client, running: &v1::Allocation, tracker: &Tracker, status: u8) -> Result<()> {
    let node = or_empty(running.nodes.first().map(|share| &share.name));
    let target = v1::input::Target { id: running.id, step: 0, node };
    let line = format!("{status}\n").into_bytes();
    let ended = async {
        signals::send(client, target, Content::Data(line)).await?;
        tracker.until(|job| job.state() != v1::State::Running).await
    };
    match tokio::time::timeout(signals::NODE_TIMEOUT, ended).await {
        Ok(Ok(_)) => Ok(()),
        _ => submission::cancel(client, running.id).await,
    }
}

/// The variables for the command. An empty value means that the variable must be unset, since it may have been
/// inherited from another job.
fn job_variables(job: &v1::Allocation) -> Vec<(&'static str, String)> {
    let request = job.request.clone().unwrap_or_default();
    let asked = request.resources.unwrap_or_default();
    let options = request.terms.unwrap_or_default();
    let each = |count: fn(&v1::Share) -> u32| Vec::from_iter(job.nodes.iter().map(count));
    let tasks = asked.tasks.or(asked.tasks_per_node).map(|_| each(|share| share.tasks).iter().sum::<u32>());
    let gpus = asked.gpus.unwrap_or_default();
    let memory = if let Some(v1::resources::Memory::MemoryPerNodeMib(mib)) = asked.memory { Some(mib) } else { None };
    let all = [
        ("BERTH_JOB_ID SLURM_JOB_ID SLURM_JOBID", job.id.to_string()),
        ("SLURM_CLUSTER_NAME", cluster_name()),
        ("SLURM_JOB_NAME", job.name.clone()),
        ("SLURM_JOB_ACCOUNT", options.account),
        ("SLURM_JOB_PARTITION", job.partition.clone()),
        ("SLURM_JOB_NODELIST SLURM_NODELIST", compress_hosts(job.nodes.iter().map(|share| &share.name))),
        ("SLURM_JOB_NUM_NODES SLURM_NNODES", job.nodes.len().to_string()),
        ("SLURM_JOB_CPUS_PER_NODE", format_per_node_counts(&each(|share| share.cpus))),
        ("SLURM_TASKS_PER_NODE", format_per_node_counts(&each(|share| share.tasks))),
        ("SLURM_NTASKS SLURM_NPROCS", or_empty(tasks)),
        ("SLURM_NTASKS_PER_NODE", or_empty(asked.tasks_per_node)),
        ("SLURM_CPUS_PER_TASK", or_empty(asked.cpus_per_task)),
        ("SLURM_MEM_PER_NODE", or_empty(memory)),
        ("SLURM_GPUS", or_empty(gpus.total)),
        ("SLURM_GPUS_PER_NODE", or_empty(gpus.per_node)),
        ("SLURM_GPUS_PER_TASK", or_empty(gpus.per_task)),
    ];
    all.iter().flat_map(|(names, value)| names.split(' ').map(|name| (name, value.clone()))).collect()
}
