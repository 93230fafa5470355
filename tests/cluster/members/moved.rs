//! A member that keeps its folder and comes back at another address.

use nix::sys::signal::Signal;

use super::{await_member, await_trouble, book, doctor_output, id_of, leader_and_followers, members};
use crate::harness::{Cluster, eventually, fleet};

/// Restarts a member on another port, and returns its new address.
fn start_at_another_port(cluster: &mut Cluster, member: usize) -> String {
    let address = cluster.address(member).replace(":7400", ":7500");
    cluster.controllers[member].kill();
    cluster.controllers[member].command.args(["--listen", &address]);
    cluster.controllers[member].start();
    address
}

#[test]
fn a_member_that_nobody_can_dial_does_not_stay_leader_and_is_named_and_moved() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let [leader, moved, third] = leader_and_followers(&cluster);
    let (id, old) = (id_of(&cluster, moved), cluster.address(moved));
    // The third misses an entry, so only the one that has moved can win the next election.
    cluster.controllers[third].kill();
    book(&cluster, "before");
    cluster.controllers[leader].kill();
    let logged = cluster.controllers[moved].log().len();
    let new = start_at_another_port(&mut cluster, moved);
    cluster.controllers[third].start();
    eventually("the moved member leads", || cluster.controllers[moved].log()[logged..].contains("leading in term"));
    cluster.controllers[leader].start();

    book(&cluster, "served");
    assert_ne!(cluster.leader(), moved);
    await_trouble(&cluster, moved, third, "moved");
    let message = doctor_output(&cluster);
    assert!(
        message.contains(&format!("berth cluster move {old} NEW")) && !message.contains("more than half"),
        "{message}"
    );

    cluster.cli.refuses(&format!("cluster add {new}"), 1, &format!("berth cluster move {old} {new}"));
    cluster.cli.refuses(&format!("cluster move {old} {}", cluster.address(third)), 1, "is another member");
    cluster.cli.refuses(&format!("cluster move 7 {new}"), 1, "is not a member");
    cluster.cli_as("user", "ana").refuses(&format!("cluster move {old} {new}"), 1, "an operator's");
    cluster.add_controller().start();
    cluster.cli.refuses(
        &format!("cluster move {old} {} --timeout 60", cluster.address(3)),
        1,
        "does not have the data folder",
    );
    for _repeat in 0..2 {
        let output = cluster.cli.run(&format!("cluster move {old} {new} --timeout 60"));
        assert!(output.status == Some(0) && !output.stderr.contains("cannot dial"), "{output:?}");
    }
    assert_eq!(cluster.cli.ok("actions").matches("move member").count(), 1);

    // The moved member votes again, under its old id.
    cluster.controllers[third].kill();
    book(&cluster, "after");
    assert!(
        members(&cluster, leader).iter().any(|it| it["id"] == id && it["address"] == new && it["trouble"].is_null())
    );
}

#[test]
fn a_group_whose_members_have_all_moved_is_told_their_addresses_one_by_one() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let booked = book(&cluster, "before");
    (0..3).for_each(|member| cluster.controllers[member].kill());
    let new = Vec::from_iter((0..3).map(|member| start_at_another_port(&mut cluster, member)));
    cluster.write("client.toml", &cluster.read("client.toml").replace(":7400", ":7500"));
    new.iter().for_each(|at| {
        eventually("it answers", || {
            cluster.cli.run("doctor --config client.toml").stdout.contains(&format!("{at} answers"))
        })
    });
    let message = doctor_output(&cluster);
    assert!(message.contains("berth cluster move") && !message.contains("more than half"), "{message}");
    for (member, address) in new.iter().enumerate() {
        cluster.cli.ok(&format!("cluster move {} {address} --timeout 60", cluster.address(member)));
    }
    let status = cluster.cli.json("cluster status --timeout 60");
    assert_eq!(
        Vec::from_iter(status["members"].as_array().unwrap().iter().map(|it| it["address"].as_str().unwrap())),
        new
    );
    assert_eq!(cluster.cli.show(booked)["state"], "booked");
}

#[test]
fn a_member_that_moves_and_moves_back_is_dialled_by_one_that_heard_only_of_the_first_move() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let [leader, moved, third] = leader_and_followers(&cluster);
    let (home, away) = (cluster.address(moved), start_at_another_port(&mut cluster, moved));
    cluster.cli_through(third).ok(&format!("cluster move {home} {away} --timeout 60"));
    cluster.controllers[third].signal(Signal::SIGSTOP);
    cluster.controllers[moved].kill();
    cluster.controllers[moved].command = cluster.cli.command(&format!("controller --config ctl{}.toml", moved + 1));
    cluster.controllers[moved].start();
    cluster.cli_through(leader).ok(&format!("cluster move {away} {home} --timeout 60"));
    cluster.controllers[third].signal(Signal::SIGCONT);
    await_member(&cluster, moved, third, "the third reaches it at home", |it| it["reachable"] == true);
}
