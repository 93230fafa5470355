//! The operator's commands.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, Daemon, eventually, fleet, is_alive};

fn members(status: &Value, field: &str) -> Vec<Value> {
    status["members"].as_array().unwrap().iter().map(|member| member[field].clone()).collect()
}

#[test]
fn members_are_added_and_removed_and_each_change_can_be_repeated() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    cluster.cli.ok("alloc -g1");
    for index in [1, 2, 2] {
        if index == cluster.controllers.len() {
            cluster.add_controller().start();
        }
        let status = cluster.cli.json(&format!("cluster add {} --timeout 60", cluster.address(index)));
        assert_eq!(members(&status, "address"), cluster.addresses());
        assert!(!members(&status, "role").contains(&json!("learner")));
    }
    for _ in 0..2 {
        let status = cluster.cli.json(&format!("cluster remove {} --timeout 60", cluster.address(0)));
        assert_eq!(members(&status, "address"), cluster.addresses()[1..]);
    }
    cluster.cli.refuses(&format!("cluster add {}", cluster.address(0)), 1, "empty data folder");
    eventually("it knows that it is out", || cluster.controllers[0].log().contains("has been removed"));
    cluster.cli_through(0).refuses("list --stale --timeout 3", 3, "has been removed");
    assert_eq!(members(&cluster.cli.json("cluster status"), "address"), cluster.addresses()[1..]);

    // The agent's settings name only the first controller, and it has learnt the rest.
    cluster.controllers[0].kill();
    cluster.agents[0].kill();
    cluster.agents[0].start();
    assert_eq!(cluster.cli.ok("exec 1 --timeout 60 echo ran"), "ran\n");
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused() {
    let mut cluster = Cluster::start(3, "");
    let leader = cluster.leader();
    let (dead, alive) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster.controllers[dead].kill();
    cluster.cli.refuses(&format!("cluster remove {}", cluster.address(alive)), 1, "would lose the quorum");
    cluster.cli.refuses(&format!("cluster transfer {}", cluster.address(dead)), 1, "successor");
    assert_eq!(members(&cluster.cli.json("cluster status"), "id").len(), 3);
    assert_eq!(members(&cluster.cli.json(&format!("cluster remove {}", cluster.address(dead))), "id").len(), 2);
}

#[test]
fn a_wiped_controller_comes_back_only_under_a_new_id() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    cluster.cli.ok("alloc -g1");
    let (old_id, address) = (members(&cluster.cli.json("cluster status"), "id")[2].clone(), cluster.address(2));
    cluster.controllers[2].kill();
    fs::remove_dir_all(&cluster.controllers[2].data).unwrap();
    cluster.controllers[2].start();
    eventually("it listens again", || cluster.controllers[2].log().matches("listens").count() == 2);
    assert_eq!(members(&cluster.cli.json("cluster status"), "reachable"), [true, true, false]);
    cluster.cli_through(2).refuses("list --stale --timeout 2", 3, "no group");
    cluster.cli.refuses(&format!("cluster add {address}"), 1, "berth cluster replace");
    cluster.add_controller().start();
    cluster.cli.refuses(&format!("cluster replace 12345 {} --timeout 60", cluster.address(3)), 1, "not a member");

    for _ in 0..2 {
        let status = cluster.cli.json(&format!("cluster replace {address} --timeout 60"));
        assert_eq!(members(&status, "reachable"), [true; 3]);
        assert!(!members(&status, "id").contains(&old_id));
    }
    assert_eq!(cluster.cli_through(2).rows("list").len(), 1);
}

#[test]
fn a_wiped_controller_that_is_asked_first_misleads_no_doctor_and_forms_no_group_beside_its_old_one() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    cluster.cli.ok("cluster backup backup");
    let address = cluster.address(0);
    cluster.controllers[0].kill();
    fs::remove_dir_all(&cluster.controllers[0].data).unwrap();
    cluster.controllers[0].start();
    eventually("it listens again", || cluster.controllers[0].log().matches("listens").count() == 2);

    let (remedy, said) = (format!("berth cluster replace {address}"), cluster.cli.run("doctor").stdout);
    assert!(said.contains(&remedy) && !said.contains("cluster init"), "{said}");
    for command in ["init", "restore backup"] {
        cluster.cli.refuses(&format!("cluster {command} {address}"), 1, &remedy);
    }
    cluster.cli.ok(&format!("cluster replace {address} --timeout 60"));
}

#[test]
fn a_change_cut_short_by_the_leaders_death_is_finished_by_repeating_it() {
    let mut cluster = Cluster::start(3, "");
    for pause_ms in [0, 10, 25, 50] {
        let (leader, joiner) = (cluster.leader(), cluster.controllers.len());
        cluster.add_controller().start();
        eventually("it listens", || cluster.controllers[joiner].log().contains("listens"));
        let add = format!("cluster add {} --timeout 60", cluster.address(joiner));
        let mut first_try = cluster.cli.spawn("add", &add);
        std::thread::sleep(std::time::Duration::from_millis(pause_ms));
        first_try.kill();
        cluster.controllers[leader].kill();
        cluster.controllers[leader].start();

        let roles = members(&cluster.cli.json(&add), "role");
        assert!(roles.len() == 4 && !roles.contains(&json!("learner")), "{roles:?}");
        cluster.cli.ok(&format!("cluster remove {} --timeout 60", cluster.address(joiner)));
        cluster.controllers[joiner].kill();
    }
}

#[test]
fn the_leadership_is_handed_over_on_request_and_on_sigterm() {
    let mut cluster = Cluster::start(3, "");
    for successor in [2, 0, 0] {
        let status = cluster.cli.json(&format!("cluster transfer {}", cluster.address(successor)));
        assert_eq!(status["leader"], cluster.address(successor));
    }
    assert_ne!(cluster.cli_through(1).json("cluster transfer")["leader"], cluster.address(0));
    let leader = cluster.leader();
    assert!(cluster.controllers[leader].terminate().success());
    assert!(cluster.controllers[leader].log().contains("handed the leadership over"));
}

#[test]
fn a_transfer_that_is_sent_again_does_not_hand_back() {
    let cluster = Cluster::start(3, "");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = cluster.client();
        let transfer = async |from_member| {
            let request = &berth_proto::v1::TransferLeadershipRequest { member: String::new(), from_member };
            let status = client.cluster(|mut stub| async move { stub.transfer_leadership(request.clone()).await });
            let leads = |member: &berth_proto::v1::Member| member.role() == berth_proto::v1::member::Role::Leader;
            status.await.unwrap().members.into_iter().find(leads).unwrap().id
        };
        let first = transfer(Some(0)).await;
        let second = transfer(Some(first)).await;
        assert_ne!(second, first);
        assert_eq!(transfer(Some(first)).await, second);
    });
}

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
    // So that the node has heard that the ledger knows, and has forgotten it.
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
fn a_running_job_is_requeued_under_its_id() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let id = cluster.start_job("-g1", "job", 0);
    cluster.cli.ok(&format!("requeue {id}"));
    eventually("it runs again", || cluster.read("job.runs").lines().count() == 2);
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.json(&format!("wait {id}"))["attempt"], 2);
    cluster.cli.refuses(&format!("requeue {}", cluster.cli.id("alloc")), 1, "fixed");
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

#[test]
fn after_a_lost_quorum_a_survivors_ledger_is_restored_and_the_old_group_gets_no_node_back() {
    let mut cluster = Cluster::start_tuned(3, &fleet(1, 1), "silent_after_s = 5");
    cluster.controllers[0].kill();
    let reservation = cluster.cli.id("alloc -g1 --at now+1h --timeout 60");
    assert_eq!(cluster.cli_through(2).rows("list").len(), 1);
    cluster.controllers[1].kill();
    cluster.controllers[2].kill();
    cluster.controllers[2].start();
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
