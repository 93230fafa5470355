//! A leader whose process has died is replaced at once, and one that only seems so to a minority is not.

use std::net::{Ipv4Addr, SocketAddrV4};

use crate::harness::{Cluster, Daemon, eventually, fleet};
use crate::support::host_faults::HostFaults;

use super::{book, id_of, leader_and_followers};

/// No lease expires before a test has given up, so any election is due to the probes.
const ENDLESS_LEASE: &str = "[tuning]\nheartbeat_ms = 200\nelection_min_ms = 60000\nelection_max_ms = 120000\n";

fn start(controllers: usize) -> (Cluster, Vec<HostFaults>) {
    let mut cluster = Cluster::empty();
    let hosts = Vec::from_iter((0..controllers).map(|_| HostFaults::attach(cluster.add_controller())));
    for name in (1..=controllers).map(|number| format!("ctl{number}.toml")) {
        cluster.write(&name, &format!("{}{ENDLESS_LEASE}", cluster.read(&name).split("[tuning]").next().unwrap()));
    }
    cluster.controllers.iter_mut().for_each(Daemon::start);
    cluster.init_with_fleet(&fleet(1, 8));
    (cluster, hosts)
}

fn host_of(cluster: &Cluster, member: usize) -> Ipv4Addr {
    *cluster.address(member).parse::<SocketAddrV4>().unwrap().ip()
}

#[test]
fn one_killed_leader_after_another_is_replaced_before_its_lease_expires() {
    let (mut cluster, _hosts) = start(5);
    for name in ["second", "third"] {
        let leader = cluster.leader();
        cluster.controllers[leader].kill();
        book(&cluster, name);
    }
}

#[test]
fn the_follower_with_the_longest_log_succeeds_it() {
    let (mut cluster, _hosts) = start(3);
    let [leader, mut followers @ ..] = leader_and_followers(&cluster);
    // Of two equal logs, the one with the lower id would stand.
    followers.sort_by_key(|&member| id_of(&cluster, member).to_string().trim_matches('"').parse::<u64>().unwrap());
    let [behind, ahead] = followers;
    cluster.controllers[behind].kill();
    let missed = book(&cluster, "missed");
    cluster.controllers[leader].kill();
    cluster.controllers[behind].start();
    assert_eq!(book(&cluster, "after"), missed + 1);
    assert_eq!(cluster.leader(), ahead);
}

/// Waits until the member has tried the leader's port many more times, and so has asked the others more than once.
fn await_refusals(host: &HostFaults) {
    let before = host.refusals();
    eventually("it has been refused again and again", || host.refusals() > before + 30);
}

#[test]
fn a_follower_that_a_firewall_turns_away_does_not_depose_the_leader() {
    let (mut cluster, hosts) = start(3);
    let ([leader, followers @ ..], term) = (leader_and_followers(&cluster), cluster.term());
    for follower in followers {
        hosts[follower].refuse_connections_to(Some(host_of(&cluster, leader)));
        cluster.controllers[follower].restart();
        await_refusals(&hosts[follower]);
        hosts[follower].refuse_connections_to(None);
        cluster.cli_through(follower).ok("list --timeout 60");
    }
    book(&cluster, "after");
    assert_eq!((cluster.leader(), cluster.term()), (leader, term));
}

#[test]
fn a_leader_that_answers_on_its_open_connections_is_not_deposed_for_refusing_new_ones() {
    let (cluster, hosts) = start(3);
    let ([leader, followers @ ..], term) = (leader_and_followers(&cluster), cluster.term());
    for follower in followers {
        cluster.cli_through(follower).ok("list --timeout 60");
    }
    followers.iter().for_each(|&follower| hosts[follower].refuse_connections_to(Some(host_of(&cluster, leader))));
    followers.iter().for_each(|&follower| await_refusals(&hosts[follower]));
    book(&cluster, "after");
    assert_eq!((cluster.leader(), cluster.term()), (leader, term));
}
