//! A replica whose ledger diverges. With the planted fault `OtherRules`, it refuses an allocation named `odd`, which
//! the others accept.

use super::{await_rebuilt, await_trouble, book, doctor_output, id_of, leader_and_followers, members};
use crate::harness::{Cluster, eventually, fleet};

fn plant(cluster: &mut Cluster, member: usize, faults: &str) {
    cluster.controllers[member].command.env("BERTH_PLANTED", faults);
    cluster.controllers[member].restart();
    cluster.cli_through(member).ok("list --timeout 60");
}

fn make_leader(cluster: &Cluster, member: usize) {
    eventually("the chosen member leads", || {
        cluster.cli.run(&format!("cluster transfer {}", cluster.address(member)));
        cluster.leader() == member
    });
}

#[test]
fn a_follower_that_differs_answers_no_current_read_and_is_rebuilt_by_itself_once() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let [leader, odd, _] = leader_and_followers(&cluster);
    plant(&mut cluster, odd, "OtherRules");
    make_leader(&cluster, leader);
    let (former, through_odd) = (id_of(&cluster, odd), cluster.cli_through(odd));

    let first = book(&cluster, "odd");
    // Its own copy has no such allocation, so any other answer would be "not found".
    assert_eq!(through_odd.json(&format!("show {first} --timeout 60"))["state"], "booked");
    await_rebuilt(&cluster, odd, &former);
    assert!(cluster.controllers[odd].log().contains("differs from the majority's"));
    assert!(cluster.path(format!("ctl{}/db.withdrawn-{former}", odd + 1)).is_dir());
    eventually("the rebuild is on record", || cluster.cli.ok("actions").contains("rebuild member"));

    make_leader(&cluster, leader);
    let (former, second) = (id_of(&cluster, odd), book(&cluster, "odd"));
    through_odd.refuses(&format!("show {second} --timeout 2"), 3, "ledger differs");
    await_trouble(&cluster, odd, leader, "diverged");
    assert!(doctor_output(&cluster).contains(&format!("berth cluster replace {}", cluster.address(odd))));
    assert_eq!(through_odd.rows("list --stale").len(), 1);
    through_odd.ok("cluster backup --stale evidence");

    // With no other member to compare with, it must know from its own folder that it has diverged.
    (0..3).for_each(|member| cluster.controllers[member].kill());
    cluster.controllers[odd].start();
    await_trouble(&cluster, odd, odd, "diverged");
    (0..3).filter(|&member| member != odd).for_each(|member| cluster.controllers[member].start());
    book(&cluster, "plain");
    assert_eq!(id_of(&cluster, odd), former);

    cluster.cli.ok(&format!("cluster replace {} --timeout 60", cluster.address(odd)));
    await_rebuilt(&cluster, odd, &former);
    assert_eq!(through_odd.rows("list --timeout 60").len(), 3);
    through_odd.ok("audit");
}

#[test]
fn a_leader_that_differs_withdraws_and_the_gpu_that_it_forgot_is_not_booked_again() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    plant(&mut cluster, 0, "OtherRules");
    make_leader(&cluster, 0);
    let former = id_of(&cluster, 0);
    let id = cluster.cli.id("alloc -J odd -g1 -t1h --at 2035-01-01T09:00:00Z --timeout 60");
    assert!(cluster.controllers[0].log().contains("differs from the majority's"));
    cluster.cli_through(0).refuses(
        "alloc -g1 -t1h --at 2035-01-01T09:00:00Z --timeout 60",
        1,
        &format!("{id} is in the way"),
    );
    await_rebuilt(&cluster, 0, &former);
    assert_eq!(cluster.cli_through(0).rows("list --timeout 60").len(), 1);
}

#[test]
fn with_one_against_one_writes_stop_and_both_are_named_until_the_third_returns() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let [leader, odd, third] = leader_and_followers(&cluster);
    plant(&mut cluster, odd, "OtherRules");
    make_leader(&cluster, leader);
    let former = id_of(&cluster, odd);
    cluster.controllers[third].kill();
    // The leader may answer before it hears of the difference, or not.
    let ask = "alloc -J odd -g1 -t1h --at 2035-01-01T09:00:00Z --key once";
    cluster.cli.run(&format!("{ask} --timeout 5"));
    for member in [leader, odd] {
        await_trouble(&cluster, member, leader, "disputed");
        cluster.cli_through(member).refuses("list --timeout 1", 3, "no majority says which is right");
        cluster.cli_through(member).ok("list --stale");
    }
    cluster.cli.refuses("alloc -g1 --at now+2d --timeout 2", 3, "no majority says which is right");
    assert_eq!(doctor_output(&cluster).matches("have different ledgers").count(), 2);
    assert_eq!(id_of(&cluster, odd), former);

    cluster.controllers[third].start();
    await_rebuilt(&cluster, odd, &former);
    cluster.cli.ok(&format!("{ask} --timeout 60"));
    assert_eq!(cluster.cli_through(odd).rows("list --timeout 60").len(), 1);
}

#[test]
fn a_leader_in_dispute_sends_no_snapshot_that_would_outvote_the_other() {
    let mut cluster = Cluster::start_tuned(3, &fleet(1, 4), "snapshot_entries = 5");
    plant(&mut cluster, 0, "OtherRules");
    make_leader(&cluster, 0);
    let healthy = id_of(&cluster, 1);
    cluster.controllers[2].kill();
    let purged = || members(&cluster, 0).iter().find(|it| it["role"] == "leader").and_then(|it| it["purged"].as_u64());
    let missed = members(&cluster, 0).iter().filter_map(|it| it["applied"].as_u64()).max();
    eventually("the third is behind the log", || {
        cluster.cli.ok(&format!("cancel {}", book(&cluster, "plain")));
        purged() > missed
    });
    cluster.cli.run("alloc -J odd -g1 -t1h --at 2035-01-01T09:00:00Z --timeout 5");
    await_trouble(&cluster, 1, 1, "disputed");

    cluster.controllers[2].start();
    id_of(&cluster, 2);
    cluster.cli.refuses("alloc -g1 -t1h --at 2035-01-01T09:00:00Z --timeout 5", 3, "no majority says which is right");
    assert!(!cluster.controllers[2].log().contains("installing the leader's snapshot"));
    assert_eq!(id_of(&cluster, 1), healthy);
    assert!(cluster.cli_through(1).rows("list --stale").iter().any(|it| it["name"] == "odd"));
}
