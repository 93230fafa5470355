//! Draining a node, and giving it back to an agent that has lost its data folder.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, eventually, fleet};

#[test]
fn a_drain_lets_jobs_finish_moves_bookings_and_outlives_the_leader() {
    let mut cluster = Cluster::start(3, &fleet(2, 1));
    let running = cluster.start_job("-w n1 -g1", "job", 0);
    cluster.cli.ok("alloc -w n2 -g1 -t 2h --at now+1m");
    let booked = cluster.submit("-g1", "true");
    let affected = &cluster.cli.json("drain n1 --reason 'new fan'")["affected"];
    assert_eq!((&affected[0]["id"], &affected[0]["state"]), (&json!(running), &json!("running")));
    assert_eq!((&affected[1]["id"], &affected[1]["nodes"][0]["name"]), (&json!(booked), &json!("n2")));
    assert_eq!(affected[1]["exceptions"][0]["cause"], "operator_order");

    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    cluster.await_node("n1", "draining");
    cluster.write("job.go", "");
    cluster.await_node("n1", "drained");
    assert_eq!(cluster.cli.rows("nodes")[0]["reason"], "new fan");
    cluster.cli.ok("resume n1");
    assert_eq!(cluster.cli.json(&format!("wait {booked}"))["nodes"][0]["name"], "n1");

    cluster.cli.ok("drain n1 --gpu 0 --reason ecc");
    assert_eq!(cluster.cli.rows("gpus")[0]["state"], "unavailable");
    cluster.cli.ok("run -w n1 true");
}

#[test]
fn an_agent_that_lost_its_folder_takes_its_node_back_with_its_drains_and_reservations() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    cluster.cli.ok("drain n1 --gpu 1 --reason ecc");
    let reservation = cluster.cli.json("alloc -g1 --at now+9h");
    cluster.agents[0].terminate();
    fs::remove_dir_all(&cluster.agents[0].data).unwrap();
    cluster.cli.refuses("agent --config n1.toml", 1, "berth node dead n1");
    eventually("the leader has seen it leave", || cluster.cli.run("node dead n1").status == Some(0));
    cluster.agents[0].start();
    cluster.await_node("n1", "up");
    assert_eq!(cluster.cli.rows("gpus")[1]["reason"], "drained: ecc");
    assert_eq!(cluster.cli.show(1)["nodes"], reservation["nodes"]);
}
