//! Nodes that stay silent. A killed agent plays a node that is cut off, since its jobs keep running.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, eventually, fleet, is_alive};

const TIMERS: &str = "silent_after_s = 3\ndead_after_s = 5";

fn await_lost(cluster: &Cluster, name: &str) {
    let is_lost = |node: &serde_json::Value| {
        node["name"] == name && node["reason"].as_str().is_some_and(|it| it.contains("lost"))
    };
    eventually("the node is lost", || cluster.cli.rows("nodes").iter().any(is_lost));
}

#[test]
fn a_job_with_other_nodes_is_stopped_and_one_without_waits_for_its_true_result() {
    let mut cluster = Cluster::start_tuned(1, &fleet(2, 3), TIMERS);
    let wide = cluster.start_job("--nodes 2 --gpus-per-node 1 --no-requeue -t 7-0", "wide", 0);
    let alone = cluster.start_job("-w n2 -g1 --requeue -t 7-0", "alone", 4);
    let reservation = cluster.cli.id("alloc --nodes 2 --gpus-per-node 1 -c2 -t 60");
    let inside = cluster.start_job(&format!("--reservation {reservation} -w n1 -g1 -t 30"), "inside", 0);
    cluster.agents[1].kill();

    assert_eq!(cluster.cli.await_state(wide, "node_fail")["reason"], "node n2 was lost");
    assert!(!is_alive(&cluster.read("wide.runs")));
    cluster.cli.ok("run -w n1 -g2 -t1 true");
    assert!(cluster.cli.ok(&format!("why {alone}")).contains("waits for its node n2"));
    for id in [alone, reservation, inside] {
        assert_eq!(cluster.cli.show(id)["state"], "running");
    }
    cluster.write("alone.go", "");
    cluster.agents[1].start();
    let ended = cluster.cli.await_state(alone, "failed");
    assert_eq!((&ended["exit_code"], &ended["attempt"]), (&4.into(), &1.into()));
    cluster.cli.ok("audit");
}

#[test]
fn a_requeue_gives_a_job_up_and_its_outlived_attempt_cannot_write_to_the_new_log() {
    let mut cluster = Cluster::start_tuned(1, &fleet(2, 1), TIMERS);
    cluster.cli.ok("drain n1 --reason later");
    let script =
        "echo $$ >pid.$BERTH_ATTEMPT; while :; do echo $BERTH_ATTEMPT; echo >>beats.$BERTH_ATTEMPT; sleep 0.1; done";
    let job = cluster.submit("-g1 -o log", script);
    eventually("it runs", || !cluster.read("log").is_empty());
    cluster.cli.ok("resume n1");
    cluster.agents[1].kill();
    cluster.await_node("n2", "silent");
    cluster.cli.ok(&format!("requeue {job}"));
    eventually("it runs again", || !cluster.read("beats.2").is_empty());

    let beats = cluster.read("beats.1").len();
    eventually("the first attempt writes on", || cluster.read("beats.1").len() > beats + 1);
    let mut writers: Vec<_> = cluster.read("log").lines().map(str::to_owned).collect();
    writers.dedup();
    assert_eq!(writers, ["1", "2"]);
    cluster.agents[1].start();
    eventually("the node stops the first attempt", || !is_alive(&cluster.read("pid.1")));
    cluster.cli.ok("run -w n2 -g1 -t1 true");
    let shown = cluster.cli.show(job);
    assert_eq!((&shown["state"], &shown["attempt"]), (&"running".into(), &2.into()));
}

#[test]
fn an_agent_that_said_it_was_stopping_is_waited_for_longer_even_by_the_next_leader() {
    let mut cluster = Cluster::start_tuned(1, &fleet(6, 1), TIMERS);
    let job = cluster.start_job("-w n1,n2 --nodes 2", "job", 0);
    assert!(cluster.agents[1].terminate().success());
    cluster.await_node("n2", "silent");
    cluster.controllers[0].restart();
    // Node n3 falls silent after n2, yet is declared lost first.
    cluster.agents[2].kill();
    await_lost(&cluster, "n3");
    assert_eq!(cluster.cli.show(job)["state"], "running");
    cluster.agents[1].start();
    cluster.write("job.go", "");
    cluster.cli.await_state(job, "completed");
}

#[test]
fn a_silent_nodes_job_fails_when_its_window_has_passed_and_frees_its_other_node() {
    let cluster = Cluster::start_tuned(1, &format!("[policy]\nhandover_s = 1\n{}", fleet(2, 1)), "silent_after_s = 5");
    let id = cluster.start_job("-N2 -g1 -t8s", "job", 0);
    cluster.agents[0].signal(Signal::SIGSTOP);
    assert!(cluster.cli.await_state(id, "node_fail")["reason"].as_str().unwrap().contains("n1"));
    assert_eq!(cluster.cli.ok("run -g1 printenv BERTH_NODE"), "n2\n");
    assert_eq!(cluster.cli.rows("gpus")[0]["state"], "unavailable");
}
