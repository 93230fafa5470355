//! Upgrades, one process at a time, and data that earlier releases stored.

mod first_release;
mod stored_formats;

use std::process::Command;

use crate::harness::{Cluster, eventually, fleet};

/// An archive of a folder, for comparing every file's name and bytes.
fn contents(cluster: &Cluster, folder: &str) -> Vec<u8> {
    let mut tar = Command::new("tar");
    let archive =
        tar.args(["--create", "--sort=name", "--mtime=@0", folder]).current_dir(cluster.path("")).output().unwrap();
    assert!(archive.status.success());
    archive.stdout
}

#[track_caller]
fn await_waiting(cluster: &Cluster, member: usize) {
    let waits =
        || cluster.cli_through(member).run("list --stale --timeout 1").stderr.contains("waits until a majority");
    eventually("the upgraded member waits", waits);
}

#[test]
fn a_folder_of_an_older_format_stays_untouched_until_a_majority_has_this_release() {
    let mut cluster = Cluster::start(5, &fleet(1, 1));
    let booked = cluster.cli.id("alloc -g1 -t1h --at now+1d");
    for member in 0..5 {
        cluster.cli_through(member).ok(&format!("show {booked} --timeout 60"));
    }
    cluster.controllers.iter_mut().for_each(|daemon| daemon.kill());
    for member in 1..=5 {
        let file = format!("ctl{member}/identity");
        cluster.write(&file, &cluster.read(&file).replace("format = 2", "format = 1"));
    }
    let before = contents(&cluster, "ctl1");
    for member in 0..2 {
        cluster.controllers[member].start();
        await_waiting(&cluster, member);
    }
    assert!(cluster.controllers[0].terminate().success());
    assert!(contents(&cluster, "ctl1") == before);

    [0, 2].into_iter().for_each(|member| cluster.controllers[member].start());
    assert_eq!(cluster.cli.json(&format!("show {booked} --timeout 60"))["state"], "booked");
    cluster.controllers[3].start();
    cluster.cli_through(3).ok(&format!("show {booked} --timeout 60"));
    assert!(cluster.read("ctl4/identity").contains("format = 2"));
}

#[test]
fn a_controller_that_is_held_at_an_older_cluster_version_says_why_it_will_not_start() {
    let mut cluster = Cluster::empty();
    cluster.tuning = "highest_cluster_version = 2".into();
    cluster.add_controller();
    let message =
        cluster.cli.refuses("controller --config ctl1.toml", 2, "tuning.highest_cluster_version holds the cluster");
    assert!(message.contains("remove that key") && !cluster.path("ctl1").exists(), "{message}");
}
