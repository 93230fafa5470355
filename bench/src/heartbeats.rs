//! What 10,000 agents cost the leader, and how they fare when it is killed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_harness::Cluster;

use crate::figures::{Samples, Target, report, report_against};
use crate::fleet::StandInFleet;
use crate::load::timed;
use crate::process;

const AGENTS: usize = 10_000;

pub fn measure() {
    let mut cluster = Cluster::start(3, "");
    let fleet = StandInFleet::join(&cluster, AGENTS);
    let (term, leader) = (cluster.term(), cluster.leader());
    sleep(Duration::from_secs(10));
    let cores = |_| {
        let (before, began) = (cluster.controllers[leader].cpu_time(), Instant::now());
        sleep(Duration::from_secs(10));
        (cluster.controllers[leader].cpu_time() - before).div_duration_f64(began.elapsed())
    };
    let cores = Samples::from_iter((0..3).map(cores)).report("The leader of 10,000 agents", "of a core");
    report_against("  median", cores, "of a core", Target::AtMost(0.5));
    report("  resident", process::resident_mib(&cluster.controllers[leader]), "MiB");

    let sessions = fleet.sessions();
    let time = timed(|| {
        cluster.controllers[leader].kill();
        fleet.await_sessions(sessions + AGENTS);
    });
    report("From its death until all follow the next", time.as_secs_f64(), "s");
    // Wait long enough for the new leader to mark a node silent, if it has missed one.
    sleep(Duration::from_secs(20));
    cluster.controllers[leader].start();
    report("  elections", (cluster.term() - term) as f64, "");
    let silent: usize = cluster.controllers.iter().map(|it| it.log().matches(" is silent").count()).sum();
    report_against("  nodes called silent", silent as f64, "", Target::AtMost(0.0));
}
