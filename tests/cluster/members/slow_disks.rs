//! Syncs that take longer than an election's timeout.

use std::time::Instant;

use crate::harness::{Cluster, fleet};
use crate::support::host_faults::HostFaults;

use super::{book, members};

fn assert_a_dead_leader_is_replaced(sync_ms: &[i64]) {
    let mut cluster = Cluster::empty();
    let machines = Vec::from_iter((0..=sync_ms.len()).map(|_| HostFaults::attach(cluster.add_controller())));
    for (at, daemon) in (1..).zip(&mut cluster.controllers) {
        // Remove the harness's `[tuning]`, so that the default timers apply.
        let file = daemon.data.with_file_name(format!("ctl{at}.toml"));
        let settings = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, settings.split("[tuning]").next().unwrap()).unwrap();
        daemon.start();
    }
    cluster.cli.ok("cluster init --timeout 60");
    cluster.add_fleet(&fleet(1, 2));
    cluster.agents[0].start();
    cluster.await_agents();
    let leader = cluster.leader();
    let others = Vec::from_iter((0..machines.len()).filter(|&member| member != leader));
    let term = |cluster: &Cluster| members(cluster, others[0]).iter().filter_map(|it| it["term"].as_u64()).max();
    let first_term = term(&cluster).unwrap();
    others.iter().zip(sync_ms).for_each(|(&member, &delay)| machines[member].delay_syncs(delay));
    cluster.controllers[leader].kill();
    let killed = Instant::now();
    book(&cluster, "after");
    println!("with syncs of {sync_ms:?} ms, the next booking took {:.1?}", killed.elapsed());
    // A split vote costs a term. Elections that overtake each other cost one for every sync.
    let terms = term(&cluster).unwrap() - first_term;
    assert!(terms <= 4, "it took {terms} terms");
    assert!(others.iter().any(|&member| machines[member].delayed_syncs() >= 3));
}

#[test]
fn a_dead_leader_is_replaced_with_syncs_of_300_ms() {
    assert_a_dead_leader_is_replaced(&[300, 300]);
}

#[test]
fn a_dead_leader_is_replaced_with_syncs_of_2_s() {
    assert_a_dead_leader_is_replaced(&[2000, 2000]);
}

#[test]
fn a_dead_leader_is_replaced_when_one_survivor_is_slow_and_the_other_is_not() {
    assert_a_dead_leader_is_replaced(&[2000, 0]);
}

#[test]
fn a_dead_leader_is_replaced_when_two_fast_survivors_need_a_slow_one() {
    assert_a_dead_leader_is_replaced(&[2000, 2000, 0, 0]);
}
