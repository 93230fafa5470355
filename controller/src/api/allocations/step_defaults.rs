//! What a step inherits from its job, under the rules of `berth run` and under those of `srun`.

use std::collections::BTreeSet;

use berth_ledger::{GpuType, Resources};
use berth_proto::convert::{self, InvalidMessage};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::exec_inherited_request::Inherit;
use berth_proto::v1::exec_request::Gpus;
use tonic::Status;

/// Returns a request that spells out the step's nodes, tasks and devices, and has nothing else.
pub fn inherit_from(allocation: &v1::Allocation, inherit: Inherit) -> Result<v1::ExecRequest, Status> {
    match inherit {
        Inherit::LikeRun(asked) => Ok(like_run(allocation, &parse_resources(asked)?)),
        Inherit::LikeSrun(step) => like_srun(allocation, step),
    }
}

fn parse_resources(wire: v1::Resources) -> Result<Resources, InvalidMessage> {
    let resources = Resources::try_from(wire)?;
    resources.validate()?;
    Ok(resources)
}

/// A step has all of its job's tasks, unless it says how many or where.
fn like_run(allocation: &v1::Allocation, asked: &Resources) -> v1::ExecRequest {
    let all_nodes = allocation.nodes.len() as u32;
    let named = (!asked.named_nodes.is_empty()).then_some(asked.named_nodes.len() as u32);
    let nodes = asked.nodes.map(|range| all_nodes.clamp(range.min, range.max));
    let (nodes, tasks) = match (nodes.or(named), asked.tasks, asked.tasks_per_node) {
        (None, None, None) => (Some(all_nodes), Some(allocation.nodes.iter().map(|share| share.tasks).sum())),
        (None, Some(tasks), Some(each)) => (Some(tasks.div_ceil(each)), Some(tasks)),
        (used, None, Some(each)) => {
            let used = used.unwrap_or(all_nodes);
            (Some(used), Some(used.saturating_mul(each)))
        }
        (_, tasks, _) => (nodes, tasks),
    };
    let named_nodes = convert::to_strings(asked.named_nodes.iter());
    v1::ExecRequest { named_nodes, nodes, tasks, ..Default::default() }
}

fn like_srun(allocation: &v1::Allocation, mut step: v1::SrunStep) -> Result<v1::ExecRequest, Status> {
    let shares = &allocation.nodes;
    let mut asked = parse_resources(step.resources.take().unwrap_or_default())?;
    if let Some(first) = step.relative {
        name_nodes_from(first as usize, shares, &mut asked)?;
    }
    let of_job = allocation.request.as_ref().and_then(|request| request.resources.clone());
    let of_job = Resources::try_from(of_job.unwrap_or_default())?;
    let spread = spread_over_nodes(shares, &asked, &of_job, step.job_tasks);
    Ok(with_devices(spread, shares, &asked, &of_job, &step))
}

/// Turns the position of a step's first node into a list of named nodes.
fn name_nodes_from(first: usize, shares: &[v1::Share], asked: &mut Resources) -> Result<(), Status> {
    if !asked.named_nodes.is_empty() || !asked.excluded_nodes.is_empty() {
        return Err(InvalidMessage::field("relative", "it cannot go with named or excluded nodes").into());
    }
    if first.saturating_add(asked.nodes.map_or(1, |range| range.min as usize)) > shares.len() {
        return Err(
            Reason::NeverFits.status(format!("--relative={first} leaves too few of its {} nodes", shares.len()))
        );
    }
    let max_nodes = asked.nodes.map(|range| range.max).or(asked.task_count()).unwrap_or(u32::MAX);
    let used = shares[first..].iter().take(max_nodes as usize);
    asked.named_nodes = used.filter_map(|share| share.name.parse().ok()).collect();
    Ok(())
}

/// A step spreads over all of its job's nodes, with the job's tasks, unless it says otherwise.
fn spread_over_nodes(
    shares: &[v1::Share],
    asked: &Resources,
    of_job: &Resources,
    inherited_tasks: Option<u32>,
) -> v1::ExecRequest {
    let mut named_nodes = convert::to_strings(asked.named_nodes.iter());
    let is_excluded = |share: &v1::Share| share.name.parse().is_ok_and(|name| asked.excluded_nodes.contains(&name));
    let allowed = Vec::from_iter(shares.iter().filter(|share| !is_excluded(share)));
    let max_nodes = if named_nodes.is_empty() { allowed.len() } else { named_nodes.len() } as u32;
    let nodes = match (asked.nodes, asked.task_count(), asked.tasks_per_node) {
        (Some(range), tasks, _) => max_nodes.min(tasks.unwrap_or(max_nodes)).clamp(range.min, range.max),
        (None, Some(tasks), Some(each)) => tasks.div_ceil(each),
        (None, tasks, _) => max_nodes.min(tasks.or(inherited_tasks).unwrap_or(max_nodes).max(1)),
    };
    if named_nodes.is_empty() && allowed.len() < shares.len() {
        named_nodes = allowed.iter().map(|share| share.name.clone()).collect();
    }
    let named = BTreeSet::from_iter(&named_nodes);
    let candidates = shares.iter().filter(|share| named.is_empty() || named.contains(&share.name));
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
    flags: &v1::SrunStep,
) -> v1::ExecRequest {
    let nodes = step.nodes();
    let tasks = step.tasks().max(1);
    // The step's tasks inherit the job's amount per task, unless there are too many of them for each to have it.
    let each_can_have = |each: u32, held: fn(&v1::Share) -> u32| {
        shares.iter().map(|share| held(share) / each.max(1)).sum::<u32>() >= tasks
    };
    let type_name = |kind: &Option<GpuType>| kind.as_ref().map(GpuType::to_string).unwrap_or_default();
    let (gpus, gpu_type) = match (&asked.gpus, &of_job.gpus) {
        (Some(gpus), _) => {
            let per_task = gpus.per_task.map(Gpus::GpusPerTask);
            (
                per_task.or(gpus.per_node.map(Gpus::GpusPerNode)).or(gpus.total.map(Gpus::TotalGpus)),
                type_name(&gpus.kind),
            )
        }
        _ if flags.no_gpus => (Some(Gpus::TotalGpus(0)), String::new()),
        (None, Some(berth_ledger::Gpus { per_task: Some(each), kind, .. }))
            if each_can_have(*each, |share| share.gpus.len() as u32) =>
        {
            (Some(Gpus::GpusPerTask(*each)), type_name(kind))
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
    use berth_formats::slurm::{Command, CommandLine, CommandLineParser};

    use super::*;

    fn parse(command: Command, line: &str) -> CommandLine {
        CommandLineParser::new(command).parse(line.split_whitespace().map(Into::into)).unwrap()
    }

    fn resources(line: &mut CommandLine) -> v1::Resources {
        (&line.job.resolve(&jiff::ZonedDateTime::now()).unwrap().spec.resources).into()
    }

    fn step(allocation: &v1::Allocation, line: &str, job_tasks: Option<u32>) -> v1::ExecRequest {
        let line = &mut parse(Command::Srun, line);
        let step = v1::SrunStep {
            resources: Some(resources(line)),
            exact: line.take_switch("exact"),
            overlap: line.take_switch("overlap"),
            no_gpus: line.job.asks_for_no_gpus(),
            relative: line.take_value("relative").map(|first| first.parse().unwrap()),
            job_tasks,
        };
        inherit_from(allocation, Inherit::LikeSrun(step)).unwrap()
    }

    #[test]
    fn counts_that_make_no_sense_are_refused() {
        let allocation = v1::Allocation { nodes: vec![v1::Share::default()], ..Default::default() };
        let no_tasks = v1::Resources { tasks: Some(2), tasks_per_node: Some(0), ..Default::default() };
        let backwards = v1::Resources { min_nodes: Some(3), max_nodes: Some(2), ..Default::default() };
        for resources in [no_tasks, backwards] {
            let step = v1::SrunStep { resources: Some(resources.clone()), ..Default::default() };
            for inherit in [Inherit::LikeRun(resources), Inherit::LikeSrun(step)] {
                assert!(Reason::Malformed.matches(&inherit_from(&allocation, inherit).unwrap_err()));
            }
        }
        let past_the_end = v1::SrunStep { relative: Some(u64::MAX), ..Default::default() };
        assert!(Reason::NeverFits.matches(&inherit_from(&allocation, Inherit::LikeSrun(past_the_end)).unwrap_err()));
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
            let resources = Some(resources(&mut parse(Command::Sbatch, job)));
            let request = Some(v1::Request { resources, ..Default::default() });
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
            let resources = resources(&mut parse(Command::Srun, flags));
            let step = inherit_from(&allocation, Inherit::LikeRun(resources)).unwrap();
            assert_eq!((step.nodes, step.tasks), (nodes, tasks), "{flags}");
        }
    }
}
