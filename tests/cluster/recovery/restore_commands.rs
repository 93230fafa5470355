//! What `berth cluster restore` keeps and refuses, and how it replaces a group that has lost its quorum.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, Daemon, eventually, fleet, is_alive};

#[test]
fn a_restore_keeps_reservations_holds_waiting_jobs_and_respects_forgotten_work() {
    let mut cluster = Cluster::start(1, &fleet(1, 3));
    let finished = cluster.start_job("-g1", "finished", 0);
    let surviving = cluster.start_job("-g1", "surviving", 5);
    let reservation = cluster.cli.json("alloc --gpus 3 --at now+9h");
    let waiting = cluster.submit("--gpus 3 -t5", "! kill -0 $(cat forgotten.runs)");
    cluster.cli.ok("cluster backup monday");
    cluster.cli.refuses("cluster backup monday", 1, "overwrites nothing");
    cluster.cli.refuses("cluster restore monday", 1, "in a group already");
    let forgotten = cluster.start_job("-g1 -t30", "forgotten", 0);
    cluster.write("finished.go", "");
    cluster.cli.await_state(finished, "completed");
    // By the end of this run, the node has heard that the ledger has that result, and has forgotten it.
    cluster.cli.ok("run -c1 -t1 true");

    cluster.controllers[0].kill();
    let addresses = [1, 2, 3].map(|index| cluster.address(index)).join(",");
    (0..3).for_each(|_| cluster.add_controller().start());
    cluster.cli.ok(&format!("cluster restore monday {addresses} --timeout 60"));
    assert_eq!(cluster.cli.rows("nodes")[0]["state"], "silent");
    let agent = &mut cluster.agents[0];
    agent.terminate();
    agent.command.args(["--controllers", &addresses]);
    agent.start();

    cluster.cli.await_state(finished, "completed");
    assert_eq!(cluster.read("finished.runs").lines().count(), 1);
    let kept = cluster.cli.show(reservation["id"].as_u64().unwrap());
    assert_eq!((&kept["start"], &kept["nodes"]), (&reservation["start"], &reservation["nodes"]));
    assert!(cluster.cli.id("alloc -c1 -t1 --at now+20h") > forgotten + 1);
    cluster.write("surviving.go", "");
    assert_eq!(cluster.cli.await_state(surviving, "failed")["exit_code"], 5);

    assert_eq!(cluster.cli.show(waiting)["held"], true);
    let released = cluster.cli.json(&format!("release {waiting}"));
    assert_eq!((&released["state"], &released["blocked_by"]), (&json!("booked"), &json!([forgotten])));
    assert!(is_alive(&cluster.read("forgotten.runs")));
    cluster.write("forgotten.go", "");
    cluster.cli.ok(&format!("wait {waiting}"));
    cluster.cli.ok("audit");
}

#[test]
fn a_damaged_or_foreign_backup_is_refused_and_changes_nothing() {
    let source = Cluster::start(1, &fleet(1, 1));
    source.cli.ok("alloc -g1");
    source.cli.ok("cluster backup good");
    let good = fs::read(source.path("good")).unwrap();
    let changed =
        |at: usize| Vec::from_iter(good.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == at) << 1));

    let mut target = Cluster::empty();
    target.add_controller().start();
    for (bytes, cause) in [
        (changed(good.len() / 2), "damaged"),
        (good[..good.len() - 1].to_vec(), "cut short"),
        (changed(15), "it has format 514"),
        (b"PK\x03\x04 someone else's archive".to_vec(), "not a Berth backup"),
        (Vec::new(), "not a Berth backup"),
        (good.clone(), "another CA"),
    ] {
        fs::write(target.path("backup"), bytes).unwrap();
        target.cli.refuses("cluster restore backup --timeout 60", 2, cause);
    }
    let first = target.cli.json("cluster restore backup --other-ca");
    assert_eq!(target.cli.rows("list").len(), 1);

    target.controllers.iter_mut().for_each(Daemon::kill);
    fs::remove_dir_all(&target.controllers[0].data).unwrap();
    target.controllers[0].start();
    let second = target.cli.json("cluster restore backup --other-ca --timeout 60");
    let epochs = [source.cli.json("cluster status"), first, second].map(|status| status["epoch"].as_u64().unwrap());
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");
}

#[test]
fn after_a_lost_quorum_a_survivors_ledger_is_restored_and_the_old_group_gets_no_node_back() {
    let mut cluster = Cluster::start_tuned(3, &fleet(1, 1), "silent_after_s = 5");
    cluster.controllers[0].kill();
    let reservation = cluster.cli.id("alloc -g1 --at now+1h --timeout 60");
    assert_eq!(cluster.cli_through(2).rows("list").len(), 1);
    cluster.controllers[1].kill();
    cluster.controllers[2].restart();
    let saved = cluster.cli.run("cluster backup --stale saved --timeout 60");
    assert!(saved.status == Some(0) && saved.stderr.contains(&cluster.address(2)), "{saved:?}");
    cluster.controllers[2].kill();

    cluster.add_controller().start();
    let (restored, new) = (cluster.cli_through(3), cluster.address(3));
    restored.ok("cluster restore saved --timeout 60");
    let agent = &mut cluster.agents[0];
    agent.terminate();
    agent.command.args(["--controllers", &new]);
    agent.start();
    restored.ok("run -t1 true");
    assert_eq!(restored.show(reservation)["state"], "booked");

    cluster.controllers[3].kill();
    cluster.controllers[..3].iter_mut().for_each(Daemon::start);
    let old = cluster.addresses()[..3].join(",");
    let agent = &mut cluster.agents[0];
    agent.terminate();
    agent.command.args(["--controllers", &old]);
    agent.start();
    eventually("the agent says why", || cluster.agents[0].log().contains("restored after this one"));
    cluster.await_node("n1", "silent");
}
