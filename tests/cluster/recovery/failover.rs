//! The ways in which failovers and restarts have hurt the users of other schedulers, one test for each.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Cluster, Daemon, eventually, fleet, is_alive};

const QUICK_SILENCE: &str = "silent_after_s = 3";

#[test]
fn a_job_runs_once_when_the_leader_dies_just_after_starting_it() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let leader = cluster.leader();
    let started = cluster.cli.json("submit -g1 --wrap 'echo ran >>runs; sleep 1; exit 4'");
    cluster.controllers[leader].kill();
    let ended = cluster.cli.await_state(1, "failed");
    assert_eq!((&ended["exit_code"], &ended["attempt"], &ended["nodes"]), (&json!(4), &json!(1), &started["nodes"]));
    assert_eq!(cluster.read("runs"), "ran\n");
}

#[test]
fn a_submit_retried_on_a_new_leader_makes_one_job_with_the_same_id() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let leader = cluster.leader();
    let first = cluster.submit("-g1 --key once", "echo ran >>runs");
    cluster.controllers[leader].kill();
    assert_eq!(cluster.submit("-g1 --key once", "echo ran >>runs"), first);
    cluster.cli.await_state(first, "completed");
    assert_eq!(cluster.submit("-g1 --key once", "echo ran >>runs"), first);
    assert_eq!((cluster.cli.rows("list --all").len(), cluster.read("runs").as_str()), (1, "ran\n"));
}

#[test]
fn with_no_quorum_commands_say_so_stale_reads_answer_and_a_job_ends_with_its_own_status() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let (id, survivor) = (cluster.start_job("-g1", "job", 3), cluster.leader());
    let next = cluster.submit("-g1", "true");
    let others = [1, 2].map(|step| (survivor + step) % 3);
    others.iter().for_each(|&other| cluster.controllers[other].kill());

    let message = cluster.cli.refuses("alloc --timeout 3 --key k1", 3, "no leader");
    assert!(message.contains("--key k1"), "{message}");
    cluster.cli.refuses("list --timeout 3", 3, "no leader");
    assert_eq!(cluster.cli.run("cluster status").status, Some(1));
    assert_eq!(cluster.cli.rows("list --stale")[0]["state"], "running");
    assert!(is_alive(&cluster.read("job.runs")));
    cluster.write("job.go", "");
    eventually("the job ends", || !is_alive(&cluster.read("job.runs")));

    cluster.controllers[others[0]].start();
    assert_eq!(cluster.cli.await_state(id, "failed")["exit_code"], 3);
    cluster.cli.await_state(next, "completed");
}

#[test]
fn the_late_exit_of_a_first_attempt_leaves_the_second_untouched() {
    let cluster = Cluster::start_tuned(1, &fleet(1, 1), QUICK_SILENCE);
    let script =
        "echo $BERTH_ATTEMPT >>runs; until [ -e go$BERTH_ATTEMPT ]; do sleep 0.1; done; exit $((2 - BERTH_ATTEMPT))";
    let id = cluster.submit("-g1", script);
    eventually("it runs", || cluster.read("runs") == "1\n");
    cluster.agents[0].signal(Signal::SIGSTOP);
    cluster.await_node("n1", "silent");
    assert_eq!(cluster.cli.json("node dead n1")["affected"][0]["state"], "node_fail");
    assert_eq!(cluster.cli.json(&format!("requeue {id}"))["state"], "queued");
    cluster.write("go1", "");

    cluster.agents[0].signal(Signal::SIGCONT);
    eventually("it runs again", || cluster.read("runs") == "1\n2\n");
    assert_eq!(cluster.cli.show(id)["state"], "running");
    cluster.write("go2", "");
    let ended = cluster.cli.json(&format!("wait {id}"));
    assert_eq!((&ended["attempt"], &ended["exit_code"]), (&json!(2), &json!(0)));
}

#[test]
fn after_a_snapshot_and_a_purge_every_controller_restarts_with_the_same_ledger() {
    let mut cluster = Cluster::start_tuned(3, &fleet(1, 1), "snapshot_entries = 5");
    (1..=20).for_each(|number| drop(cluster.cli.ok(&format!("alloc -g1 --begin now+2h --key k{number}"))));
    let kept = cluster.cli.id("alloc -c1 -t 7-0 --key kept");
    cluster.cli.ok("cancel --state booked");
    eventually("every log is purged", || {
        cluster.cli.json("cluster status")["members"]
            .as_array()
            .unwrap()
            .iter()
            .all(|member| member["purged"].as_u64() > Some(20))
    });
    let before = cluster.cli.rows("list --all");
    cluster.controllers.iter_mut().for_each(Daemon::kill);
    cluster.controllers.iter_mut().for_each(Daemon::start);
    for controller in 0..3 {
        assert_eq!(cluster.cli_through(controller).rows("list --all --timeout 60"), before);
    }
    assert_eq!((cluster.cli.id("alloc -c1 -t 7-0 --key kept"), cluster.cli.id("alloc")), (kept, kept + 1));
}

#[test]
fn a_controller_with_a_damaged_record_refuses_to_start_and_is_replaced() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    (0..20).for_each(|_| drop(cluster.cli.ok("alloc -g1")));
    assert_eq!(cluster.cli_through(0).rows("list").len(), 20);
    let damaged = &mut cluster.controllers[0];
    damaged.kill();
    let files = std::fs::read_dir(damaged.data.join("db")).unwrap().map(|entry| entry.unwrap().path());
    let log = files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap();
    let mut bytes = std::fs::read(&log).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&log, bytes).unwrap();

    damaged.start();
    assert_eq!(damaged.await_exit().code(), Some(1));
    let message = damaged.log();
    assert!(
        message.contains(log.file_name().unwrap().to_str().unwrap()) && message.contains("berth cluster replace"),
        "{message}"
    );

    std::fs::rename(&damaged.data, damaged.data.with_extension("damaged")).unwrap();
    damaged.start();
    cluster.cli.ok(&format!("cluster replace {} --timeout 60", cluster.address(0)));
    assert_eq!(cluster.cli_through(0).rows("list").len(), 20);
}

#[test]
fn when_the_leader_freezes_agents_and_clients_move_on_and_no_node_is_silent() {
    let cluster = Cluster::start_tuned(3, &fleet(2, 1), "silent_after_s = 10");
    let leader = cluster.leader();
    cluster.controllers[leader].signal(Signal::SIGSTOP);
    assert_eq!(cluster.cli.ok("run --timeout 60 -N2 echo ran"), "ran\nran\n");
    // This is longer than a node may go unheard, on either leader's clock.
    std::thread::sleep(Duration::from_secs(11));
    cluster.controllers[leader].signal(Signal::SIGCONT);
    assert!(cluster.cli_through(leader).rows("nodes").iter().all(|node| node["state"] == "up"));
    assert!(!cluster.controllers.iter().any(|controller| controller.log().contains("is silent")));
}

#[test]
fn a_job_cancelled_while_its_node_is_unreachable_is_killed_before_new_work_starts() {
    let cluster = Cluster::start_tuned(1, &fleet(1, 1), QUICK_SILENCE);
    let id = cluster.start_job("-g1", "job", 0);
    cluster.agents[0].signal(Signal::SIGSTOP);
    cluster.await_node("n1", "silent");
    assert_eq!(cluster.cli.rows(&format!("cancel {id}"))[0]["state"], "releasing");
    let next = cluster.submit("-g1", "! kill -0 $(cat job.runs)");
    assert!(is_alive(&cluster.read("job.runs")));

    cluster.agents[0].signal(Signal::SIGCONT);
    cluster.cli.ok(&format!("wait {next}"));
    assert_eq!(cluster.cli.show(id)["state"], "cancelled");
}

#[test]
fn nobody_shares_a_gpu_with_a_job_whose_node_was_removed_and_added_again() {
    let mut cluster = Cluster::start_tuned(1, &format!("[policy]\nhandover_s = 9\n{}", fleet(1, 1)), QUICK_SILENCE);
    let id = cluster.submit("-g1", "trap '' TERM; echo $$ >old; while :; do sleep 0.1; done");
    eventually("it runs", || !cluster.read("old").is_empty());
    cluster.cli.refuses("node remove n1", 1, "stop its agent first");
    cluster.agents[0].kill();
    cluster.await_node("n1", "silent");
    let next = cluster.submit("-g1", "! kill -0 $(cat old)");
    cluster.cli.ok("node remove n1");
    assert_eq!((cluster.cli.rows("nodes").len(), &cluster.cli.show(id)["state"]), (0, &json!("node_fail")));
    assert!(is_alive(&cluster.read("old")));

    cluster.reissue("agent", "n1");
    cluster.agents[0].start();
    assert_eq!(cluster.cli.json(&format!("wait {next}"))["attempt"], 1);
}
