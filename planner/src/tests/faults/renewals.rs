//! A running reservation outlasts the loss of a GPU or of a node.

use berth_ledger::{AllocationId, Span};

use crate::tests::scenario::*;
use crate::{EndingCause, NodeOperation, StepLayout};

fn set_fault(cluster: &mut Scenario, slot: usize, fault: Option<&str>) {
    let node = cluster.inventories.get_mut("a").unwrap();
    let gpu = node.spec.gpus[slot].uuid.clone();
    node.gpu_faults.retain(|faulty, _| *faulty != gpu);
    node.gpu_faults.extend(fault.map(|fault| (gpu, fault.to_owned())));
    cluster.run_until(cluster.now + Span::from_secs(1));
}

fn gpus(cluster: &Scenario, id: AllocationId) -> Vec<u32> {
    cluster.get(id).held_shares().flat_map(|share| &share.gpus).map(|gpu| gpu.index).collect()
}

/// The node of a new command, and how many GPUs it is shown.
fn exec(cluster: &mut Scenario, id: AllocationId) -> (String, usize) {
    cluster.write_and_settle(|scheduler, write| scheduler.exec(write, id, &StepLayout::default(), 0)).unwrap();
    let (reservation, step) = (cluster.get(id), cluster.get(id).run().unwrap().steps.last().unwrap());
    (step.tasks[0].0.to_string(), reservation.tasks_on(step, &step.tasks[0].0)[0].gpus.len())
}

#[test]
fn a_faulty_or_drained_gpu_is_swapped_for_a_free_one_and_the_jobs_inside_keep_their_promises() {
    for is_drained in [false, true] {
        let mut cluster = Scenario::new(&fleet("a", 4));
        let earlier = cluster.job("--gpus 2");
        let reservation = cluster.reserve("--gpus 2 -t600");
        let [sound, later] =
            ["-t300", "-t10 --begin 01:00"].map(|flags| cluster.job(&format!("-g1 --in {reservation} {flags}")));
        cluster.run_until(second(5));
        cluster.exit(earlier, 0);
        let faulty = gpus(&cluster, later)[0];
        match is_drained {
            true => drop(
                cluster
                    .operate_on_node("a", NodeOperation::Drain { gpu: Some(faulty.to_string()), reason: "fan".into() }),
            ),
            false => set_fault(&mut cluster, faulty as usize, Some("Xid 79")),
        }
        assert!(gpus(&cluster, reservation).len() == 2 && !gpus(&cluster, reservation).contains(&faulty));
        assert_eq!(cluster.states([reservation, sound, later]), ["running", "running", "booked"]);
        assert_eq!((cluster.start(later), cluster.causes(later)), (minute(60), vec![]));
        assert!(cluster.reason(reservation).contains(&format!("in place of GPU {faulty} of a")));
        assert_eq!(exec(&mut cluster, reservation), ("a".into(), 2));
    }
}

#[test]
fn a_gpu_that_is_promised_to_another_is_not_taken_and_the_reservation_says_what_it_lacks() {
    let mut cluster = Scenario::new(&fleet("a", 3));
    let (reservation, next) = (cluster.reserve("--gpus 2 -t600"), cluster.reserve("-g1 --at 05:00"));
    let held = gpus(&cluster, reservation);
    set_fault(&mut cluster, held[0] as usize, Some("Xid 79"));
    assert_eq!(gpus(&cluster, reservation), held);
    let reason = cluster.reason(reservation);
    assert!(reason.starts_with(&format!("it goes on without GPU {} of a", held[0])) && reason.ends_with("Xid 79"));
    let [first, second] = [(); 2].map(|()| cluster.job(&format!("-g1 -t60 --in {reservation}")));
    assert_eq!(
        (cluster.states([first, second]), gpus(&cluster, first)),
        (["running", "booked"].map(String::from), vec![held[1]])
    );

    cluster.outage_until(minute(1));
    cluster.cancel(next);
    cluster.run_until(minute(1) + Span::from_secs(1));
    assert_eq!(cluster.states([first, second]), ["running"; 2]);
}

#[test]
fn a_gpu_is_not_swapped_under_the_work_on_it_and_a_job_that_fails_there_runs_again_on_another() {
    let mut cluster = Scenario::new(&fleet("a", 2));
    let reservation = cluster.reserve("-g1 -t600");
    let job = cluster.job(&format!("-g1 -t60 --requeue --in {reservation}"));
    let faulty = gpus(&cluster, job);
    set_fault(&mut cluster, faulty[0] as usize, Some("Xid 48"));
    assert_eq!((gpus(&cluster, reservation), cluster.state(job)), (faulty.clone(), "running".into()));
    cluster.end(job, EndingCause::NodeFault, Some(1));
    cluster.run_until(second(3));
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("running", 2));
    assert_ne!(gpus(&cluster, job), faulty);
}

#[test]
fn commands_get_the_gpus_that_are_in_service_and_one_that_returns_is_used_again() {
    let mut cluster = Scenario::new(&fleet("a", 2));
    let reservation = cluster.reserve("--gpus 2 -t600");
    set_fault(&mut cluster, 0, Some("a stranger is on it"));
    assert_eq!(exec(&mut cluster, reservation).1, 1);
    set_fault(&mut cluster, 0, None);
    // The node's attempt lacks it for as long as the first command runs.
    assert_eq!(exec(&mut cluster, reservation).1, 1);
    cluster.edit_report = |_, report| report.released = report.number == 2;
    cluster.settle();
    assert_eq!((exec(&mut cluster, reservation).1, cluster.reason(reservation)), (2, String::new()));
}

#[test]
fn a_node_that_has_lost_it_gets_a_new_attempt_and_the_other_keeps_its_own() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    let reservation = cluster.reserve("-N2 --gpus-per-node 1 -t600");
    let job = cluster.job(&format!("-g1 -w a --in {reservation}"));
    exec(&mut cluster, reservation);
    cluster.edit_report = |node, report| report.released |= node == "b" && report.number == 1;
    cluster.settle();
    let numbers = ["a", "b"].map(|node| cluster.get(reservation).attempt_on(&node.parse().unwrap()));
    assert_eq!((numbers, cluster.states([reservation, job])), ([1, 2], ["running"; 2].map(String::from)));
    assert!(!cluster.get(reservation).run().unwrap().steps[0].cancelled);
}

#[test]
fn a_node_that_is_declared_dead_takes_only_its_own_work_with_it() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    let reservation = cluster.reserve("-N2 --gpus-per-node 1 -t600");
    let jobs = ["a", "b"].map(|node| cluster.job(&format!("-g1 -w {node} --no-requeue --in {reservation}")));
    exec(&mut cluster, reservation);
    cluster.cut_off("a");
    cluster.run_until(second(20));
    cluster.operate_on_node("a", NodeOperation::DeclareDead).unwrap();
    assert_eq!(cluster.states([reservation, jobs[0], jobs[1]]), ["running", "node_fail", "running"]);
    assert_eq!(cluster.reason(reservation), "it goes on without node a, which was declared dead");
    assert_eq!(cluster.get(reservation).run().unwrap().steps, []);
    assert_eq!(exec(&mut cluster, reservation).0, "b");
    cluster.release(reservation).unwrap();
    assert_eq!(cluster.state(reservation), "completed");
}
