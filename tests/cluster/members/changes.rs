//! Adding, removing and replacing members, and handing over the leadership.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cluster, eventually, fleet};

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

    let (remedy, message) = (format!("berth cluster replace {address}"), cluster.cli.run("doctor").stdout);
    assert!(message.contains(&remedy) && !message.contains("cluster init"), "{message}");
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
        cluster.controllers[leader].restart();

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
