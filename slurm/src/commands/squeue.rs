//! `squeue` lists the jobs or steps that are waiting or running.

use std::process::ExitCode;

use berth_cli_common::connection::calls;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::text::or_empty;
use berth_formats::slurm::CommandLine;
use berth_ledger::IndexSet;
use berth_proto::v1;

use crate::checks::refuse_operands;
use crate::environment::{cluster_name, connect};
use crate::model::job::SlurmJob;
use crate::model::selection::{JobSelection, MIN_JOB_AGE_S};
use crate::model::step::SlurmStep;
use crate::output::listing::{self, Field, Listing, SortOrder};
use crate::output::notation::{self, Tres, UnixUser, compress_hosts, date, or_null, or_placeholder, short_duration};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STATE_FORMAT: &str = "%.18i %.2t";
const STEPS_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

pub async fn squeue(mut options: CommandLine) -> Result<ExitCode> {
    // The list of `-j` or `-s` may also be the next word.
    let lists_steps = options.has("steps");
    let operands = if lists_steps || options.has("jobs") { std::mem::take(&mut options.operands) } else { Vec::new() };
    refuse_operands(&options)?;
    let jobs = [options.take_joined("jobs"), options.take_joined("steps"), operands.join(",")].join(",");
    let [long, start, only_state, each_task] =
        ["long", "start", "only-job-state", "array"].map(|flag| options.take_switch(flag));
    let names_states = options.has("states");
    let interval = listing::interval(&mut options)?;
    let session = connect()?;
    let client = &session.client;
    let mut selection = JobSelection::read(&mut options, &session, &jobs).await?;
    selection.lists_tasks_separately = start || each_task;
    let is_live = |state: &&str| ["PENDING", "RUNNING", "COMPLETING"].contains(state);
    let lists_ended = names_states && (selection.states.is_empty() || !selection.states.iter().all(is_live));
    if start && !names_states {
        selection.states = vec!["PENDING"];
    }
    let fetch = async || {
        let ended_since = lists_ended.then(|| notation::now() - MIN_JOB_AGE_S);
        let jobs = JobSelection { ended_since, ..selection.clone() }.fetch(client).await?;
        if let ([named], []) = (&*selection.jobs, &*jobs) {
            let filter = Some(v1::Filter { ids: vec![named.id], ..Default::default() });
            if calls::list(client, v1::ListRequest { filter, ..Default::default() }).await?.allocations.is_empty() {
                return Err(Failure::failed("slurm_load_jobs error: Invalid job id specified"));
            }
        }
        Ok(jobs)
    };
    let is_dated = long || interval.is_some();
    let accepted_without_effect = &["all", "hide", "local"];

    if lists_steps {
        let listing = Listing::new(&mut options, STEP_FIELDS, STEPS_FORMAT)?;
        let order = SortOrder::new(&mut options, STEP_FIELDS, "P")?;
        options.finish(accepted_without_effect)?;
        let report = async || {
            let mut steps = Vec::from_iter(
                fetch().await?.iter().flat_map(SlurmJob::steps).filter(|step| selection.matches_step(step)),
            );
            order.sort(&mut steps);
            Ok(listing.dateline(is_dated) + &listing.text(&steps))
        };
        return listing::print(interval, report).await;
    }
    let default_format = [(start, START_FORMAT), (long, LONG_FORMAT), (only_state, STATE_FORMAT)]
        .into_iter()
        .find(|(is_asked, _)| *is_asked);
    let listing = Listing::new(&mut options, FIELDS, default_format.map_or(DEFAULT_FORMAT, |(_, format)| format))?;
    let order = SortOrder::new(&mut options, FIELDS, if start { "S" } else { "P,t,-p" })?;
    options.finish(accepted_without_effect)?;
    let report = async || {
        let mut jobs = fetch().await?;
        if each_task {
            jobs = jobs.into_iter().flat_map(expand_tasks).collect();
        }
        jobs.sort_by_key(|job| job.is_pending().then(|| job.start().unwrap_or(i64::MAX)));
        order.sort(&mut jobs);
        Ok(listing.dateline(is_dated) + &listing.text(&jobs))
    };
    listing::print(interval, report).await
}

fn expand_tasks(job: SlurmJob) -> Vec<SlurmJob> {
    let Some(tasks) = &job.tasks else { return vec![job] };
    let one = |index| SlurmJob { tasks: Some(IndexSet::from_runs([(index, index)])), ..job.clone() };
    tasks.iter().map(one).collect()
}

fn nodes_or_reason(job: &SlurmJob) -> String {
    match job.state() {
        "PENDING" | "FAILED" | "TIMEOUT" | "OUT_OF_MEMORY" | "DEADLINE" => format!("({})", job.reason()),
        _ => job.node_list(),
    }
}

#[rustfmt::skip]
const FIELDS: &[Field<SlurmJob>] = &[
    ("a account", "ACCOUNT", |job| or_null(&job.options().account)),
    ("A jobid", "JOBID", |job| job.raw_id().to_string()),
    ("b tres-per-node gres", "TRES_PER_NODE", |job| or_placeholder(job.gres(|gpus| gpus.per_node), "N/A")),
    ("B batchhost", "EXEC_HOST", |job| job.first_node().unwrap_or("n/a").into()),
    ("c mincpus", "MIN_CPUS", |job| job.cpus_per_node().to_string()),
    ("C numcpus", "CPUS", |job| job.tres().cpus.to_string()),
    ("d mintmpdisk", "MIN_TMP_DISK", |_| "0".into()),
    ("D numnodes", "NODES", |job| job.tres().nodes.to_string()),
    ("e endtime", "END_TIME", |job| date(job.end(), "N/A")),
    ("E dependency", "DEPENDENCY", |job| or_null(job.dependency())),
    ("f feature", "FEATURES", |job| or_null(job.features())),
    ("F arrayjobid", "ARRAY_JOB_ID", |job| job.array_id().to_string()),
    ("g groupname", "GROUP", |job| UnixUser::named(&job.record.user).group()),
    ("G groupid", "GROUP", |job| UnixUser::named(&job.record.user).gid.to_string()),
    ("h oversubscribe", "OVER_SUBSCRIBE", |job| if job.resources().exclusive { "NO" } else { "OK" }.into()),
    ("H sockets", "SOCKETS_PER_NODE", |job| job.layout(|layout| layout.sockets_per_node)),
    ("i jobarrayid", "JOBID", SlurmJob::id),
    ("I cores", "CORES_PER_SOCKET", |job| job.layout(|layout| layout.cores_per_socket)),
    ("j name", "NAME", |job| job.record.name.clone()),
    ("J threads", "THREADS_PER_CORE", |job| job.layout(|layout| layout.threads_per_core)),
    ("k comment", "COMMENT", |job| or_null(&job.options().comment)),
    ("K arraytaskid", "ARRAY_TASK_ID", |job| or_placeholder(or_empty(job.task_text()), "N/A")),
    ("l timelimit", "TIME_LIMIT", |job| short_duration(job.limit_seconds())),
    ("L timeleft", "TIME_LEFT", |job| short_duration(job.limit_seconds() - job.elapsed_seconds())),
    ("m minmemory", "MIN_MEMORY", |job| job.memory().1),
    ("M timeused", "TIME", |job| short_duration(job.elapsed_seconds())),
    ("n reqnodes", "REQ_NODES", |job| compress_hosts(job.resources().clone().with_node_names().named_nodes)),
    ("N nodelist", "NODELIST", SlurmJob::node_list),
    ("o command", "COMMAND", |job| or_null(job.command())),
    ("O contiguous", "CONTIGUOUS", |_| "0".into()),
    ("p priority", "PRIORITY", |job| format!("{:.14}", f64::from(!job.record.held))),
    ("P partition", "PARTITION", SlurmJob::partition),
    ("q qos", "QOS", |_| "normal".into()),
    ("Q prioritylong", "PRIORITY", |job| u8::from(!job.record.held).to_string()),
    ("r reason", "REASON", |job| job.reason().into()),
    ("R reasonlist", "NODELIST(REASON)", nodes_or_reason),
    ("S starttime", "START_TIME", |job| date(job.start(), "N/A")),
    ("t statecompact", "ST", |job| job.state_code().into()),
    ("T state", "STATE", |job| job.state().into()),
    ("u username", "USER", |job| job.record.user.clone()),
    ("U userid", "UID", |job| UnixUser::named(&job.record.user).uid.to_string()),
    ("v reservation", "RESERVATION", |job| or_null(or_empty(job.options().within))),
    ("V submittime", "SUBMIT_TIME", |job| date(job.submitted(), "N/A")),
    ("w wckey", "WCKEY", |_| or_null("")),
    ("W licenses", "LICENSES", |_| or_null("")),
    ("x excnodes", "EXC_NODES", |job| compress_hosts(job.resources().clone().with_node_names().excluded_nodes)),
    ("X corespec", "CORE_SPEC", |job| job.layout(|layout| layout.core_spec).replace('*', "N/A")),
    ("y nice", "NICE", |job| job.options().nice.to_string()),
    ("Y schednodes", "SCHEDNODES", |job| or_null(job.scheduled_nodes())),
    ("z sct", "S:C:T", |job| {
        [job.layout(|layout| layout.sockets_per_node), job.layout(|layout| layout.cores_per_socket), job.layout(|layout| layout.threads_per_core)].join(":")
    }),
    ("Z workdir", "WORK_DIR", |job| job.record.directory.clone()),
    ("batchflag", "BATCH_FLAG", |job| u8::from(job.record.log_files.is_some()).to_string()),
    ("cluster", "CLUSTER", |_| cluster_name()),
    ("cpus-per-task", "CPUS_PER_TASK", |job| job.resources().cpus_per_task.unwrap_or(1).to_string()),
    ("deadline", "DEADLINE", |job| date(job.options().deadline.map(|at| at.seconds), "N/A")),
    ("eligibletime", "ELIGIBLE_TIME", |job| date(job.eligible(), "N/A")),
    ("exit_code", "EXIT_CODE", |job| ((job.exit().0 << 8) | job.exit().1).to_string()),
    ("ntpernode", "NTASKS_PER_NODE", |job| job.resources().tasks_per_node.unwrap_or(0).to_string()),
    ("numtasks", "TASKS", |job| job.task_count().to_string()),
    ("pendingtime", "PENDING_TIME", |job| {
        (job.start().filter(|_| !job.is_pending()).unwrap_or(job.now) - job.submitted().unwrap_or(job.now)).to_string()
    }),
    ("requeue", "REQUEUE", |job| u8::from(job.options().requeue).to_string()),
    ("restartcnt", "RESTART_COUNT", |job| job.restarts().to_string()),
    ("stderr", "STDERR", SlurmJob::stderr),
    ("stdin", "STDIN", |_| "/dev/null".into()),
    ("stdout", "STDOUT", SlurmJob::stdout),
    ("tres-alloc tres", "TRES_ALLOC", |job| job.tres().text(Tres::CONTROLLER, job.units)),
    ("tres-per-job", "TRES_PER_JOB", |job| or_placeholder(job.gres(|gpus| gpus.total), "N/A")),
    ("tres-per-socket", "TRES_PER_SOCKET", |job| or_placeholder(job.gres(|gpus| gpus.per_socket), "N/A")),
    ("tres-per-task", "TRES_PER_TASK", |job| or_placeholder(job.gres(|gpus| gpus.per_task), "N/A")),
];

#[rustfmt::skip]
const STEP_FIELDS: &[Field<SlurmStep>] = &[
    ("A numtasks", "TASKS", |step| step.task_count().to_string()),
    ("i stepid", "STEPID", SlurmStep::id),
    ("j stepname", "NAME", SlurmStep::name),
    ("l timelimit", "TIME_LIMIT", |_| "UNLIMITED".into()),
    ("M timeused", "TIME", |step| if step.number == 0 { short_duration(step.job.elapsed_seconds()) } else { "N/A".into() }),
    ("N nodes", "NODELIST", SlurmStep::node_list),
    ("P partition", "PARTITION", |step| step.job.partition()),
    ("S starttime", "START_TIME", |step| date(step.job.start().filter(|_| step.number == 0), "N/A")),
    ("u username", "USER", |step| step.job.record.user.clone()),
    ("U userid", "UID", |step| UnixUser::named(&step.job.record.user).uid.to_string()),
    ("jobid", "JOBID", |step| step.job.raw_id().to_string()),
];
