//! What was stored in an earlier format must open with nothing lost in every later release.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Cluster, fleet};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.gz");

/// A group's addresses are part of its data, so this one cannot have random ones.
fn cluster_of_format_1() -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.network = "127.1.74".into();
    cluster.add_controller();
    cluster.add_fleet(&fleet(1, 2));
    cluster
}

fn tar(cluster: &Cluster, arguments: &[&str]) {
    assert!(Command::new("tar").args(arguments).current_dir(cluster.path("")).status().unwrap().success());
}

/// Every field that was listed when the fixture was made must be listed now.
#[track_caller]
pub fn assert_kept(then: &Value, now: &Value) {
    assert!(is_kept(then, now), "what was\n{then}\nis now\n{now}");
}

fn is_kept(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| is_kept(value, &now[name])),
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| is_kept(then, now))
        }
        _ => then == now,
    }
}

#[test]
fn a_data_folder_an_agents_state_and_a_backup_of_format_1_open_with_nothing_lost() {
    let mut cluster = cluster_of_format_1();
    tar(&cluster, &["--extract", "--touch", "--no-same-owner", "--file", FORMAT_1]);
    let listed: Value = serde_json::from_str(&cluster.read("list.json")).unwrap();
    cluster.controllers[0].start();
    assert_kept(&listed, &cluster.cli.json("list --all --timeout 60"));
    assert_eq!(cluster.cli_as("user", "ana").id("alloc --gpus 2 -t1h --at 2035-01-01T09:00:00Z --key kept"), 2);

    // Only the agent's state knows how the last job ended.
    cluster.agents[0].start();
    assert_eq!(cluster.cli.await_state(4, "failed")["exit_code"], 3);
    // The fixture's jobs belong to root, whoever runs this test, and only a job's owner may read its output.
    assert_eq!(cluster.cli_as("user", "root").ok("logs 1"), "from format 1\n");
    cluster.cli.ok("audit");

    let mut restored = Cluster::empty();
    restored.add_controller().start();
    restored.cli.ok(&format!("cluster restore {:?} --other-ca --timeout 60", cluster.path("backup")));
    for (at, id) in [(0, 1), (2, 3)] {
        assert_kept(&listed[at], &restored.cli.show(id));
    }
    assert_kept(&listed[1]["nodes"], &restored.cli.show(2)["nodes"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut cluster = Cluster::start(1, &fleet(1, 0));
    cluster.controllers[0].kill();
    cluster.agents[0].kill();
    cluster.write("ctl1/identity", &cluster.read("ctl1/identity").replace("format = 2", "format = 3"));
    cluster.write("n1/state.json", &cluster.read("n1/state.json").replace("\"format\": 1", "\"format\": 2"));
    tar(&cluster, &["--create", "--file", "before.tar", "ctl1", "n1"]);
    cluster.cli.refuses("controller --config ctl1.toml", 1, "has format 3");
    cluster.cli.refuses("agent --config n1.toml", 1, "has format 2");
    tar(&cluster, &["--create", "--file", "after.tar", "ctl1", "n1"]);
    assert!(std::fs::read(cluster.path("before.tar")).unwrap() == std::fs::read(cluster.path("after.tar")).unwrap());
}
