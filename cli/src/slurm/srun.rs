//! `srun`

use std::process::ExitCode;

use berth_formats::flags::Job;
use berth_formats::slurm::Options;
use berth_ledger::{Limit, Start};
use berth_proto::{convert, v1};

use super::submission::{self, Submission};
use super::variable;
use crate::commands::{attend, exec, run};
use crate::failure::{Context, Failure, Result};
use crate::follow::Streams;
use crate::interrupts::Interrupts;
use crate::{request, session};

/// The job of which this is to be a step.
pub fn enclosing_job(typed: &mut Options) -> Result<Option<u64>> {
    let inherited = || ["SLURM_JOB_ID", "SLURM_JOBID"].into_iter().filter_map(variable).find(|id| !id.is_empty());
    typed
        .value("jobid")
        .or_else(inherited)
        .map(|id| id.parse().malformed(format_args!("the job id {id:?}")))
        .transpose()
}

pub async fn srun(mut options: Options, enclosing: Option<u64>) -> Result<ExitCode> {
    let command = std::mem::take(&mut options.operands);
    let name = command.first().cloned().ok_or_else(|| Failure::failed("No command given to execute."))?;
    if let Some(kind) = options.value("mpi").filter(|kind| kind != "none") {
        return Err(Failure::failed(format_args!(
            "--mpi={kind} is refused: this release has no MPI plug-ins; start the ranks with mpirun"
        )));
    }
    let (pty, input) = options.job.take_interactive();
    let submission = Submission::read(&mut options)?;
    let [label_lines, is_test] = ["label", "test-only"].map(|flag| options.switch(flag));
    options.finish(&["overlap", "unbuffered", "disable-status", "quit-on-interrupt"])?;
    let mut streams = Streams::new(pty, input.as_deref())?.with_files(&submission.job)?;
    let (global, session) = (&super::global(), super::connect()?);
    let client = &session.client;
    let work = streams.add_to(v1::Work { label_lines, ..submission.work(&session, Vec::new(), command)? });

    if let Some(id) = enclosing.filter(|_| !is_test) {
        let at = |failure: Failure| failure.at(format_args!("Unable to create step for job {id}"));
        let allocation = session::get(client, id, false).await.map_err(at)?;
        let inherited = variable("SLURM_JOB_ID").filter(|own| *own == id.to_string()).and(variable("SLURM_NTASKS"));
        let step = step_of(&allocation, &submission.job, inherited.and_then(|tasks| tasks.parse().ok()));
        let request = v1::ExecRequest { key: submission.key, work: Some(work), ..step };
        return exec::run_step(global, client, allocation, request, &streams).await.map_err(at);
    }
    let request = submission.request(client, &name, work).await?;
    if is_test {
        return submission::rehearse(client, request).await;
    }
    let interrupts = Interrupts::catch()?;
    let started = async {
        let created = attend::start(&interrupts, &request.key, session::create(client, &request)).await?;
        submission.await_start(client, created, &interrupts).await
    };
    let started = started.await.map_err(|failure| failure.at("Unable to allocate resources"))?;
    run::see_through(global, client, started, &streams, &interrupts).await
}

/// A step spreads over all of its job's nodes, with the job's tasks, unless the flags say otherwise.
fn step_of(allocation: &v1::Allocation, job: &Job, inherited_tasks: Option<u32>) -> v1::ExecRequest {
    let (asked, shares) = (&job.wish.resources, &allocation.nodes);
    let own = allocation.request.as_ref().and_then(|request| request.resources.clone()).unwrap_or_default();
    let wire = v1::Resources::from(asked);
    let gpus = |it: &v1::Resources| it.gpus.as_ref().map(|gpus| [gpus.total, gpus.per_node, gpus.per_task]);
    request::ignore(
        [
            ("the number of GPUs", wire.gpus.is_some() && gpus(&wire) != gpus(&own)),
            ("--cpus-per-task", wire.cpus_per_task.is_some_and(|cpus| cpus != own.cpus_per_task.unwrap_or(1))),
            ("--cpus-per-gpu", wire.cpus_per_gpu.is_some() && wire.cpus_per_gpu != own.cpus_per_gpu),
            ("the amount of memory", wire.memory.is_some() && wire.memory != own.memory),
            ("--exclusive", asked.exclusive),
            ("--time", job.wish.limit != Limit::Default),
            ("--begin", job.wish.start != Start::Earliest),
            ("--dependency", !job.wish.terms.dependencies.items.is_empty()),
            ("--distribution", asked.layout.distribution != Default::default()),
            ("--constraint", !asked.features.is_empty() || !asked.feature_choices.is_empty()),
        ],
        &format!("a step shares the devices, the time and the layout of job {}", allocation.id),
    );
    let mut named_nodes = convert::texts(&asked.named_nodes);
    let allowed = Vec::from_iter(shares.iter().filter(|share| !asked.excluded_nodes.contains(share.name.as_str())));
    let most = if named_nodes.is_empty() { allowed.len() } else { named_nodes.len() } as u32;
    let nodes = match (asked.nodes, asked.tasks, asked.tasks_per_node) {
        (Some(range), tasks, _) => most.min(tasks.unwrap_or(most)).clamp(range.min, range.max),
        (None, Some(tasks), Some(each)) => tasks.div_ceil(each),
        (None, tasks, _) => most.min(tasks.or(inherited_tasks).unwrap_or(most).max(1)),
    };
    if named_nodes.is_empty() && allowed.len() < shares.len() {
        named_nodes = allowed.iter().take(nodes as usize).map(|share| share.name.clone()).collect();
    }
    let used = shares.iter().filter(|share| named_nodes.is_empty() || named_nodes.contains(&share.name));
    let (placed, cpus) = used.take(nodes as usize).fold((0, 0), |(tasks, cpus), it| (tasks + it.tasks, cpus + it.cpus));
    // A count that the job's own command changed outweighs the job's tasks per node.
    let is_changed = inherited_tasks.is_some_and(|tasks| tasks != shares.iter().map(|share| share.tasks).sum::<u32>());
    let tasks = match (asked.tasks, asked.tasks_per_node, inherited_tasks.or(own.tasks)) {
        (Some(tasks), ..) => tasks,
        (None, Some(each), _) => nodes.saturating_mul(each),
        (None, None, Some(tasks)) if is_changed || own.tasks_per_node.is_none() => {
            tasks.min(cpus.max(placed)).max(nodes)
        }
        (None, None, _) => placed.max(nodes),
    };
    v1::ExecRequest { id: allocation.id, named_nodes, nodes: Some(nodes), tasks: Some(tasks), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use berth_formats::slurm::{Command, OptionParser};

    use super::*;

    #[test]
    fn a_step_spreads_over_its_job_and_has_its_tasks_unless_the_flags_say_otherwise() {
        let share = |name: &str| v1::Share { name: name.into(), tasks: 2, cpus: 4, ..Default::default() };
        let resources = Some(v1::Resources { tasks_per_node: Some(2), ..Default::default() });
        let request = Some(v1::Request { resources, ..Default::default() });
        let allocation = v1::Allocation { nodes: ["a", "b", "c"].map(share).into(), request, ..Default::default() };
        for (flags, inherited, expected) in [
            ("", None, (3, 6, "")),
            ("", Some(6), (3, 6, "")),
            ("", Some(1), (1, 1, "")),
            ("-n2", Some(6), (2, 2, "")),
            ("-N1", Some(6), (1, 2, "")),
            ("-N1 -n1 -w b", Some(6), (1, 1, "b")),
            ("--ntasks-per-node=1", Some(6), (3, 3, "")),
            ("-n3 --ntasks-per-node=2", None, (2, 3, "")),
            ("-x a", Some(6), (2, 4, "b,c")),
        ] {
            let options = OptionParser::new(Command::Srun).parse(flags.split_whitespace().map(Into::into)).unwrap();
            let step = step_of(&allocation, &options.job.resolve(&jiff::ZonedDateTime::now()).unwrap(), inherited);
            assert_eq!((step.nodes(), step.tasks(), &*step.named_nodes.join(",")), expected, "{flags}");
        }
    }
}
