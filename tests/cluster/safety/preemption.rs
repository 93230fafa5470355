//! Preemption stops no job that it need not.

use crate::harness::{Cluster, eventually, fleet};

#[test]
fn a_job_for_two_nodes_takes_the_idle_one_and_stops_one_job() {
    let cluster = Cluster::start(1, &fleet(4, 2));
    let fillers = ["a", "b", "c"].map(|name| cluster.start_job("--preemptible -t10h -N1 --gpus 2", name, 0));
    cluster.start_job("-N2 --gpus-per-node 2", "wide", 0);
    assert_eq!(fillers.iter().filter(|&&id| cluster.cli.show(id)["state"] == "running").count(), 2);
}

#[test]
fn a_victim_whose_cause_is_cancelled_under_a_new_leader_runs_past_its_earlier_end() {
    let mut cluster = Cluster::start(3, &fleet(2, 1));
    let victim = cluster.start_job("--preemptible -t10h -g1 -w n1", "victim", 0);
    let limit = cluster.cli.show(victim)["end"].clone();
    let cause = cluster.cli.json("alloc -w n1 -g1 --at now+50s -t10m");
    assert_ne!(cluster.cli.show(victim)["end"], limit);
    // This job starts at the time at which the victim would have been stopped.
    cluster.submit(&format!("-w n2 --begin {}", cause["start"].as_str().unwrap()), "touch passed");
    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    cluster.cli.ok(&format!("cancel {}", cause["id"]));
    eventually("it has its limit again", || cluster.cli.show(victim)["end"] == limit);
    eventually("its earlier end has passed", || cluster.path("passed").exists());
    cluster.write("victim.go", "");
    assert_eq!(cluster.cli.await_state(victim, "completed")["attempt"], 1);
}
