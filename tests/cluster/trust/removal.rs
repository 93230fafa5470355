//! Nodes and controllers that leave for good.

use std::fs;

use serde_json::json;

use crate::harness::{Cli, Cluster, eventually};

fn remove_n1(cluster: &mut Cluster) {
    cluster.agents[0].terminate();
    eventually("the leader has seen it leave", || cluster.cli.rows("nodes")[0]["load"].is_null());
    cluster.cli.ok("node remove n1 --key gone");
}

fn revoked(cli: &Cli) -> Vec<String> {
    let status = cli.json("cert status --timeout 60");
    status["revocations"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_removed_node_stays_out_holds_no_rotation_up_and_returns_by_a_fresh_token() {
    let mut cluster = Cluster::start_entrusted(1);
    let (first, spare) = (cluster.token(""), cluster.token(""));
    cluster.join_agent(&first, "n1");
    cluster.cli.refuses("node remove n1", 1, "stop its agent first");
    cluster.cli.refuses("node remove n2", 1, "no node n2");
    assert!(revoked(&cluster.cli).is_empty());
    remove_n1(&mut cluster);
    cluster.agents[0].start();
    eventually("it is told why", || cluster.agents[0].log().contains("it has been removed"));
    assert!(cluster.cli.rows("nodes").is_empty());
    cluster.agents.clear();
    cluster.cli.refuses(&Cluster::agent_command(&spare, "n1", "n1"), 1, "knows agent n1 already");

    cluster.cli.ok("cert init --dir new");
    cluster.cli.ok("cert rotate --dir new --timeout 60");
    cluster.cli.ok("cert rotate --finish --timeout 60");
    fs::remove_dir_all(cluster.path("n1")).unwrap();
    let fresh = cluster.token("");
    cluster.join_agent(&fresh, "n1");
    cluster.cli.refuses(&Cluster::agent_command(&cluster.token(""), "n1", "twin"), 1, "knows agent n1 already");
    // A late retry of the removal must not remove the node that has joined since.
    cluster.cli.ok("node remove n1 --key gone");
    assert_eq!(cluster.cli.ok("run echo back"), "back\n");
}

#[test]
fn a_removed_node_that_was_not_wiped_uses_a_new_token() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.join_agent(&cluster.token(""), "n1");
    remove_n1(&mut cluster);
    cluster.agents.clear();
    cluster.join_agent(&cluster.token(""), "n1");
    assert_eq!(cluster.cli.ok("run echo back"), "back\n");
}

#[test]
fn a_replaced_controller_is_revoked_and_its_disk_is_warned_of_until_a_rotation() {
    let mut cluster = Cluster::start_entrusted(3);
    cluster.join_agent(&cluster.token(""), "n1");
    cluster.controllers[2].kill();
    cluster.add_controller();
    cluster.edit("ctl4.toml", "certs/ca.pem", "ctl3-ca.pem");
    cluster.controllers[3].start();
    let (old, new) = (cluster.address(2), cluster.address(3));
    let replaced = cluster.cli.run(&format!("cluster replace {old} {new} --timeout 60"));
    assert!(replaced.status == Some(0) && replaced.stderr.contains("holds the CA's key"), "{replaced:?}");
    assert_eq!(revoked(&cluster.cli), ["ctl3"]);

    let doctor = |cluster: &Cluster| cluster.cli.ok("doctor --config client.toml --agent n1-doctor.toml");
    cluster.write("n1-doctor.toml", "data = 'n1'\nfleet = 'fleet.toml'");
    let found = doctor(&cluster);
    assert!(found.contains(&format!("{old} is not a member's")) && !found.contains("start "), "{found}");
    assert!(found.contains(&format!("{old} left the group with the CA's key")), "{found}");

    // The old controller was down when it was replaced, and now comes back.
    cluster.controllers[2].start();
    eventually("it knows that it is out", || cluster.controllers[2].log().contains("has been removed"));
    cluster.controllers[2].kill();
    fs::remove_dir_all(&cluster.controllers[2].data).unwrap();
    cluster.controllers[2].start();
    cluster.cli.refuses(&format!("cluster add {old} --timeout 60"), 1, "its certificate is revoked");
    cluster.controllers[2].kill();

    cluster.cli.ok("cert init --dir new");
    cluster.cli.ok("cert rotate --dir new --timeout 60");
    eventually("every holder has moved", || cluster.cli.json("cert status --timeout 60")["behind"] == json!([]));
    cluster.cli.ok("cert rotate --finish --timeout 60");
    assert!(!doctor(&cluster).contains("CA's key"));
}

#[test]
fn a_certificate_that_a_member_or_a_successor_still_uses_is_not_revoked() {
    let mut cluster = Cluster::start_entrusted(3);
    for (member, commands) in [(2, &["replace"][..]), (1, &["remove", "add"])] {
        cluster.controllers[member].kill();
        fs::remove_dir_all(&cluster.controllers[member].data).unwrap();
        cluster.controllers[member].start();
        eventually("it listens again", || cluster.controllers[member].log().matches("listens").count() == 2);
        for command in commands {
            cluster.cli.ok(&format!("cluster {command} {} --timeout 60", cluster.address(member)));
        }
    }
    cluster.add_controller();
    cluster.edit("ctl4.toml", "controller-ctl4", "controller-ctl1");
    cluster.controllers[3].start();
    cluster.cli.ok(&format!("cluster add {} --timeout 60", cluster.address(3)));
    cluster.cli.ok(&format!("cluster remove {} --timeout 60", cluster.address(3)));
    assert!(revoked(&cluster.cli).is_empty());
    (0..3).for_each(|member| drop(cluster.cli_through(member).ok("list --timeout 60")));
}

#[test]
fn clients_and_daemons_find_a_group_whose_every_member_was_replaced() {
    let mut cluster = Cluster::start_entrusted(1);
    cluster.join_agent(&cluster.token(""), "n1");
    let ana = cluster.join_person("user", "ana");
    cluster.cli.ok("cert issue --role login --name login1 --out login1/tls");
    let line = format!("login-node --data login1 --socket login.sock --controllers {}", cluster.address(0));
    let mut login = cluster.cli.spawn("login1", &line);
    let (file, by_socket) =
        (cluster.read("user-ana/client.toml"), Cli { config: Some(cluster.path("login.sock")), ..ana.clone() });
    for old in 0..2 {
        cluster.add_controller().start();
        let new = cluster.address(old + 1);
        cluster.cli.ok(&format!("cluster add {new} --timeout 60"));
        ana.ok("list --timeout 60");
        eventually("the daemons know of it", || {
            ["login1/members", "n1/state.json"].iter().all(|file| cluster.read(file).contains(&new))
        });
        cluster.cli.ok(&format!("cluster remove {} --timeout 60", cluster.address(old)));
        // The first removed controller is left running.
        ana.ok("list --timeout 60");
        if old == 1 {
            cluster.controllers[old].kill();
        }
    }
    ana.ok("list --timeout 60");
    cluster.controllers[0].kill();
    for daemon in [&mut login, &mut cluster.agents[0]] {
        daemon.kill();
        daemon.start();
    }
    assert_eq!(by_socket.ok("run --timeout 60 echo ran"), "ran\n");
    assert!(ana.ok("doctor --config user-ana/client.toml").contains(&format!("{} leads", cluster.address(2))));
    assert_eq!(cluster.read("user-ana/client.toml"), file);
}
