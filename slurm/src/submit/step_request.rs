//! Builds the request for a step of `srun`, which inherits from its job whatever the flags do not say.

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::submit::request;
use berth_cli_common::text::or_empty;
use berth_formats::options::ResolvedJob;
use berth_formats::slurm::CommandLine;
use berth_ledger::{Label, Resources, Start, TimeLimit};
use berth_proto::v1::exec_request::Gpus;
use berth_proto::{convert, v1};

use crate::model::all_partition::ALL_PARTITION;
use crate::output::notation::or_placeholder;

/// The flags that apply to a step and not to a job.
#[derive(Clone, Copy)]
pub struct StepFlags {
    exact: bool,
    overlap: bool,
    /// Set by `--gres=none`.
    no_gpus: bool,
    /// The position of the step's first node among the job's nodes.
    relative: Option<usize>,
}

impl StepFlags {
    pub fn take(options: &mut CommandLine) -> Result<Self> {
        let [exact, overlap] = ["exact", "overlap"].map(|flag| options.take_switch(flag));
        let relative = options.take_value("relative").map(|place| place.parse()).transpose().malformed("--relative")?;
        Ok(Self { exact, overlap, no_gpus: options.job.asks_for_no_gpus(), relative })
    }
}

pub fn step_request(
    allocation: &v1::Allocation,
    job: &ResolvedJob,
    flags: StepFlags,
    inherited_tasks: Option<u32>,
) -> Result<v1::ExecRequest> {
    let asked = &match flags.relative {
        Some(first) => resolve_relative(first, &allocation.nodes, &job.spec.resources)?,
        None => job.spec.resources.clone(),
    };
    let job_resources = allocation.request.as_ref().and_then(|request| request.resources.clone()).unwrap_or_default();
    let of_job = Resources::try_from(job_resources).context("cannot read the job's request")?;
    let job_account = allocation.request.as_ref().and_then(|request| Some(request.terms.as_ref()?.account.as_str()));
    let options = &job.spec.options;
    let is_job_partition = |name: &Label| name.as_str() == or_placeholder(&allocation.partition, ALL_PARTITION);
    request::warn_ignored(
        [
            ("the amount of memory", asked.memory.is_some() && asked.memory != of_job.memory),
            ("--gpus-per-socket", asked.gpus.as_ref().is_some_and(|gpus| gpus.per_socket.is_some())),
            ("the mix of GPU types", asked.gpus.as_ref().is_some_and(|gpus| !gpus.mix.is_empty())),
            ("--until", matches!(job.spec.limit, TimeLimit::Until(_))),
            ("--job-name", job.name.is_some()),
            ("--signal", options.warning.is_some()),
            ("--hold", options.hold),
            ("--deadline", options.deadline.is_some()),
            ("--preemptible", options.preemptible),
            ("--partition", !asked.partitions.is_empty() && !asked.partitions.iter().any(is_job_partition)),
            ("--account", options.account.as_ref().is_some_and(|account| Some(account.as_str()) != job_account)),
            ("--begin", job.spec.start != Start::Earliest),
            ("--dependency", !options.dependencies.items.is_empty()),
            ("the layout of tasks", asked.layout != Default::default() && asked.layout != of_job.layout),
            ("--constraint", !asked.features.is_empty() || !asked.feature_choices.is_empty()),
        ],
        &format!("a step shares the name, the terms, the memory and the layout of job {}", allocation.id),
    );
    let spread = spread_over_nodes(&allocation.nodes, asked, &of_job, inherited_tasks);
    Ok(v1::ExecRequest { id: allocation.id, ..with_devices(spread, &allocation.nodes, asked, &of_job, flags) })
}

/// Turns `--relative` into a list of named nodes.
fn resolve_relative(first: usize, shares: &[v1::Share], asked: &Resources) -> Result<Resources> {
    if !asked.named_nodes.is_empty() || !asked.excluded_nodes.is_empty() {
        return Err(Failure::usage("--relative cannot go with --nodelist or --exclude"));
    } else if first.saturating_add(asked.nodes.map_or(1, |range| range.min as usize)) > shares.len() {
        return Err(Failure::failed(format_args!("--relative={first} leaves too few of its {} nodes", shares.len())));
    }
    let max_nodes = asked.nodes.map(|range| range.max).or(asked.task_count()).unwrap_or(u32::MAX);
    let named_nodes =
        shares[first..].iter().take(max_nodes as usize).filter_map(|share| share.name.parse().ok()).collect();
    Ok(Resources { named_nodes, ..asked.clone() })
}

/// A step spreads over all of its job's nodes, with the job's tasks, unless the flags say otherwise.
fn spread_over_nodes(
    shares: &[v1::Share],
    asked: &Resources,
    of_job: &Resources,
    inherited_tasks: Option<u32>,
) -> v1::ExecRequest {
    let mut named_nodes = convert::to_strings(&asked.named_nodes);
    let allowed = Vec::from_iter(shares.iter().filter(|share| !asked.excluded_nodes.contains(share.name.as_str())));
    let max_nodes = if named_nodes.is_empty() { allowed.len() } else { named_nodes.len() } as u32;
    let nodes = match (asked.nodes, asked.task_count(), asked.tasks_per_node) {
        (Some(range), tasks, _) => max_nodes.min(tasks.unwrap_or(max_nodes)).clamp(range.min, range.max),
        (None, Some(tasks), Some(each)) => tasks.div_ceil(each),
        (None, tasks, _) => max_nodes.min(tasks.or(inherited_tasks).unwrap_or(max_nodes).max(1)),
    };
    if named_nodes.is_empty() && allowed.len() < shares.len() {
        named_nodes = allowed.iter().map(|share| share.name.clone()).collect();
    }
    let candidates = shares.iter().filter(|share| named_nodes.is_empty() || named_nodes.contains(&share.name));
    let used = candidates.take(nodes as usize);
    let placed_tasks: u32 = used.clone().map(|share| share.tasks).sum();
    let cpus: u32 = used.map(|share| share.cpus).sum();
    // If the job's script has changed SLURM_NTASKS, that count overrides the job's tasks per node.
    let is_changed = inherited_tasks.is_some_and(|tasks| tasks != shares.iter().map(|share| share.tasks).sum::<u32>());
    let tasks = match (asked.task_count(), asked.tasks_per_node, inherited_tasks.or(of_job.tasks)) {
        (Some(tasks), ..) => tasks,
        (None, Some(each), _) => nodes.saturating_mul(each),
        (None, None, Some(tasks)) if is_changed || of_job.tasks_per_node.is_none() => {
            tasks.min(cpus.max(placed_tasks)).max(nodes)
        }
        (None, None, _) => placed_tasks.max(nodes),
    };
    v1::ExecRequest { named_nodes, nodes: Some(nodes), tasks: Some(tasks), ..Default::default() }
}

/// A step takes all of its nodes' CPUs unless it is exact, and all of their GPUs unless it has a count.
fn with_devices(
    step: v1::ExecRequest,
    shares: &[v1::Share],
    asked: &Resources,
    of_job: &Resources,
    flags: StepFlags,
) -> v1::ExecRequest {
    let nodes = step.nodes();
    let tasks = step.tasks().max(1);
    // The step's tasks inherit the job's amount per task, unless there are too many of them for each to have it.
    let each_can_have = |each: u32, held: fn(&v1::Share) -> u32| {
        shares.iter().map(|share| held(share) / each.max(1)).sum::<u32>() >= tasks
    };
    let (gpus, gpu_type) = match (&asked.gpus, &of_job.gpus) {
        (Some(gpus), _) => {
            let per_task = gpus.per_task.map(Gpus::GpusPerTask);
            (
                per_task.or(gpus.per_node.map(Gpus::GpusPerNode)).or(gpus.total.map(Gpus::TotalGpus)),
                or_empty(gpus.kind.as_ref()),
            )
        }
        _ if flags.no_gpus => (Some(Gpus::TotalGpus(0)), String::new()),
        (None, Some(berth_ledger::Gpus { per_task: Some(each), kind, .. }))
            if each_can_have(*each, |share| share.gpus.len() as u32) =>
        {
            (Some(Gpus::GpusPerTask(*each)), or_empty(kind.as_ref()))
        }
        _ => (None, String::new()),
    };
    let gpu_count = match gpus {
        None => shares.iter().take(nodes as usize).map(|share| share.gpus.len() as u32).sum(),
        Some(Gpus::TotalGpus(total)) => total,
        Some(Gpus::GpusPerNode(each)) => each.saturating_mul(nodes),
        Some(Gpus::GpusPerTask(each)) => each.saturating_mul(tasks),
    };
    let mut cpus_per_task = asked.cpus_of_each_task(tasks, gpu_count);
    if cpus_per_task.is_none() && (flags.exact || asked.exclusive) {
        // Each task gets what the job gives its own, or one CPU if there are too many tasks for that.
        let choices = [of_job.cpus_of_each_task(tasks, gpu_count), Some(1)];
        cpus_per_task = choices.into_iter().flatten().find(|&each| each_can_have(each, |share| share.cpus));
    }
    v1::ExecRequest { cpus_per_task, gpus, gpu_type, exclusive: !flags.overlap, ..step }
}

#[cfg(test)]
mod tests {
    use berth_formats::slurm::{Command, CommandLineParser};

    use super::*;

    fn step(allocation: &v1::Allocation, line: &str, inherited_tasks: Option<u32>) -> v1::ExecRequest {
        let mut options = CommandLineParser::new(Command::Srun).parse(line.split_whitespace().map(Into::into)).unwrap();
        let job = options.job.resolve(&jiff::ZonedDateTime::now()).unwrap();
        let flags = StepFlags::take(&mut options);
        step_request(allocation, &job, flags.unwrap(), inherited_tasks).unwrap()
    }

    #[test]
    fn a_step_inherits_what_its_job_gives_each_task_or_gpu() {
        let share = v1::Share { tasks: 4, cpus: 16, gpus: vec![Default::default(); 4], ..Default::default() };
        for (job, line, expected) in [
            ("-n4 -c4 --gpus=4", "-n1", (None, None)),
            ("-n4 -c4 --gpus=4", "-n1 --exact --gpus=1", (Some(4), Some(Gpus::TotalGpus(1)))),
            ("-n4 -c4 --gpus=4", "-n1 -c2 --gres=gpu:2", (Some(2), Some(Gpus::GpusPerNode(2)))),
            ("-n4 -c4 --gpus=4", "-n8 --exclusive --gres=none", (Some(1), Some(Gpus::TotalGpus(0)))),
            ("-n4 --cpus-per-gpu=4 --gpus=4", "-n1 --exact -G2", (Some(8), Some(Gpus::TotalGpus(2)))),
            ("-n4 -c4 --gpus-per-task=1", "-n2 --exact", (Some(4), Some(Gpus::GpusPerTask(1)))),
            ("-n4 -c4 --gpus-per-task=1", "-n8", (None, None)),
        ] {
            let options =
                CommandLineParser::new(Command::Sbatch).parse(job.split_whitespace().map(Into::into)).unwrap();
            let request = Some((&options.job.resolve(&jiff::ZonedDateTime::now()).unwrap().spec).into());
            let step = step(&v1::Allocation { nodes: vec![share.clone()], request, ..Default::default() }, line, None);
            assert_eq!((step.cpus_per_task, step.gpus), expected, "{line} in {job}");
        }
    }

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
            ("-N1 -n1 -r2", Some(6), (1, 1, "c")),
            ("-r1", Some(6), (2, 4, "b,c")),
            ("-n1 -x a", Some(6), (1, 1, "b,c")),
            ("--gpus=2 --gpus-per-task=1", Some(6), (2, 2, "")),
        ] {
            let step = step(&allocation, flags, inherited);
            assert_eq!((step.nodes(), step.tasks(), &*step.named_nodes.join(",")), expected, "{flags}");
        }
    }
}
