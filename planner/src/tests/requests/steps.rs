//! Steps, and how they divide their job.

use berth_ledger::{AllocationId, ApplyError};

use crate::tests::scenario::*;
use crate::{SchedulerError, StepGpus, StepLayout, StepNeeds};

/// Each task as `node:cores:GPUs`.
fn start(cluster: &mut Scenario, id: AllocationId, layout: StepLayout) -> String {
    match cluster.write_and_settle(|scheduler, write| scheduler.exec(write, id, &layout, 0)) {
        Ok(_) => {}
        Err(SchedulerError::Refused(ApplyError::StepDevicesBusy(_))) => return "waits".into(),
        Err(other) => return other.to_string().split_once(": ").unwrap().1.into(),
    }
    let (job, mut tasks) = (cluster.get(id), Vec::new());
    let (run, step) = job.run().and_then(|run| Some((run, run.steps.last()?))).unwrap();
    for (node, _) in &step.tasks {
        let held = &run.placement.shares[run.placement.share_index(node).unwrap()].gpus;
        for task in job.tasks_on(step, node) {
            let gpus = held.iter().filter(|gpu| task.gpus.contains(&gpu.uuid)).map(|gpu| gpu.index.to_string());
            let cores = task.cores.iter().map(|core| core.to_string());
            tasks.push(format!("{node}:{}:{}", String::from_iter(cores), String::from_iter(gpus)));
        }
    }
    tasks.join(" ")
}

fn exclusive(nodes: u32, tasks: u32, cpus_per_task: Option<u32>, gpus: StepGpus) -> StepLayout {
    let needs = StepNeeds { cpus_per_task, gpus, gpu_type: None, exclusive: true };
    StepLayout { nodes: Some(nodes), tasks: Some(tasks), needs, ..StepLayout::default() }
}

#[test]
fn a_step_takes_the_allocations_own_task_slots_first() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 0));
    let id = cluster.reserve("-N2 -n4 -c2");
    let mut tasks = |named: &[&str], nodes, tasks| {
        let named_nodes = named.iter().map(|name| name.parse().unwrap()).collect();
        let started = start(&mut cluster, id, StepLayout { named_nodes, nodes, tasks, ..StepLayout::default() });
        started.replace(":0123:", "")
    };
    assert_eq!(tasks(&[], None, None), "n1");
    assert_eq!(tasks(&["n2"], None, Some(3)), "n2 n2 n2");
    assert_eq!(tasks(&[], None, Some(3)), "n1 n1 n2");
    assert_eq!(tasks(&[], Some(2), Some(7)), "n1 n1 n1 n1 n2 n2 n2");
    assert_eq!(tasks(&[], None, Some(9)), "2 of its nodes can run 2 to 8 tasks, not 9");
    assert_eq!(tasks(&["n3"], None, None), "node n3 is not one of its nodes");
}

#[test]
fn exclusive_steps_get_their_own_cores_and_gpus_until_none_is_left() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 2));
    let id = cluster.reserve("-N2 -n4 -c4 --gres gpu:2");
    let one = || exclusive(1, 1, Some(4), StepGpus::Total(1));
    let started = [(); 5].map(|()| start(&mut cluster, id, one()));
    assert_eq!(started, ["n1:0123:0", "n1:4567:1", "n2:0123:0", "n2:4567:1", "waits"]);

    let overlapping = StepLayout { needs: StepNeeds { exclusive: false, ..one().needs }, ..one() };
    assert_eq!(start(&mut cluster, id, overlapping), "n1:0123:0");
    assert_eq!(start(&mut cluster, id, StepLayout::default()), "n1:01234567:01");
}

#[test]
fn a_step_goes_to_the_node_with_room_and_one_that_is_not_exact_takes_all_of_it() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 2));
    let id = cluster.reserve("-N3 -n3 -c8 --gres gpu:2");
    for (layout, expected) in [
        (exclusive(1, 1, Some(2), StepGpus::PerNode(1)), "n1:01:0"),
        (exclusive(1, 1, None, StepGpus::Total(0)), "n2:01234567:"),
        (exclusive(1, 2, Some(1), StepGpus::PerTask(1)), "n3:0:0 n3:1:1"),
        (exclusive(1, 1, Some(1), StepGpus::All), "waits"),
        (exclusive(1, 1, None, StepGpus::Total(0)), "waits"),
        (exclusive(2, 4, Some(3), StepGpus::Total(0)), "n1:234: n1:567: n3:234: n3:567:"),
    ] {
        assert_eq!(start(&mut cluster, id, layout), expected);
    }
}

#[test]
fn a_step_that_its_job_could_never_hold_is_refused_and_does_not_wait() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 2));
    let id = cluster.reserve("-N2 -n2 -c8 --gres gpu:2");
    assert_eq!(start(&mut cluster, id, exclusive(2, 2, None, StepGpus::Total(3))), "n1:01234567:01 n2:01234567:0");
    for (layout, expected) in [
        (exclusive(1, 1, Some(9), StepGpus::All), "what it asks for is not among the 8 CPUs and 2 GPUs on node n1"),
        (exclusive(1, 3, None, StepGpus::PerTask(1)), "1 of its nodes can run 1 to 2 tasks, not 3"),
        (exclusive(2, 2, None, StepGpus::Total(5)), "2 of its nodes can give a step 2 to 4 GPUs, not 5"),
    ] {
        assert_eq!(start(&mut cluster, id, layout), expected);
    }
}

#[test]
fn a_step_past_the_most_at_once_waits_under_its_key() {
    let mut cluster = Scenario::new(&fleet("a", 0));
    let (id, layout) = (cluster.reserve("-t 60"), StepLayout::default());
    (0..256)
        .for_each(|_| _ = cluster.write_and_settle(|scheduler, write| scheduler.exec(write, id, &layout, 0)).unwrap());
    let write = cluster.write();
    assert_eq!(cluster.scheduler.exec(&write, id, &layout, 0), Err(SchedulerError::TooManySteps { id, most: 256 }));
    assert_eq!(cluster.scheduler.take_entries(), []);
}

#[test]
fn fewer_steps_run_at_once_if_they_are_wide() {
    let mut cluster = Scenario::new(&fleet("n[1-500]", 0));
    let (id, layout) = (cluster.reserve("-N500 -t 60"), StepLayout { nodes: Some(500), ..StepLayout::default() });
    let mut exec = || {
        let write = cluster.write();
        cluster.scheduler.exec(&write, id, &layout, 0)
    };
    (0..200).for_each(|_| _ = exec().unwrap());
    assert_eq!(exec(), Err(SchedulerError::TooManySteps { id, most: 200 }));
}
