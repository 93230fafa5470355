//! The members of the Raft group: changing them, and finding and repairing one that is faulty.

mod changes;
mod dead_leader;
mod moved;
#[cfg(feature = "planted-faults")]
mod planted_divergence;
mod rolled_back;
mod slow_disks;
mod unreadable;

use serde_json::Value;

use crate::harness::{Cluster, wait_for};

/// The members as the controller `asked` reports them, whether or not there is a leader.
fn members(cluster: &Cluster, asked: usize) -> Vec<Value> {
    let status: Value =
        serde_json::from_str(&cluster.cli_through(asked).run("cluster status --json").stdout).unwrap_or_default();
    status["members"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn await_member(cluster: &Cluster, member: usize, asked: usize, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || {
        members(cluster, asked).into_iter().find(|it| it["address"] == cluster.address(member) && matches(it))
    })
}

#[track_caller]
fn id_of(cluster: &Cluster, member: usize) -> Value {
    await_member(cluster, member, member, "the member answers", |it| it["reachable"] == true)["id"].clone()
}

#[track_caller]
fn await_trouble(cluster: &Cluster, member: usize, asked: usize, trouble: &str) {
    await_member(cluster, member, asked, &format!("the member's trouble is {trouble}"), |it| it["trouble"] == trouble);
}

/// Waits until the member votes under a new id, and its former id has left the group.
#[track_caller]
fn await_rebuilt(cluster: &Cluster, member: usize, former: &Value) {
    let is_healthy = |it: &Value| it["id"] != *former && it["role"] != "learner" && it["reachable"] == true;
    wait_for("the member is rebuilt", || {
        Some(members(cluster, member))
            .filter(|all| all.len() == cluster.controllers.len() && all.iter().all(is_healthy))
    });
}

/// Runs `berth doctor`, which must find a fault, and returns its report.
#[track_caller]
fn doctor_output(cluster: &Cluster) -> String {
    let output = cluster.cli.run("doctor --config client.toml");
    assert_eq!(output.status, Some(1), "{output:?}");
    output.stdout
}

fn book(cluster: &Cluster, name: &str) -> u64 {
    cluster.cli.id(&format!("alloc -J {name} -g1 -t1h --at now+1d --timeout 60"))
}

/// The leader, and the two others.
fn leader_and_followers(cluster: &Cluster) -> [usize; 3] {
    let leader = cluster.leader();
    [leader, (leader + 1) % 3, (leader + 2) % 3]
}
