//! What an idle agent costs, and how long a GPU is idle between two jobs. `make node-figures` prints both.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_nvml_stand_in::Driver;

use crate::harness::Cluster;
use crate::support::prerequisites::require_cgroups;
use crate::support::real_node::RealNode;

#[test]
#[ignore = "a measurement"]
fn idle_agent() {
    require_cgroups();
    let node = RealNode::start(Driver::with_gpus(8), "");
    node.cluster.cli.ok("run --gpus 8 true");
    let agent = &node.cluster.agents[0];
    let (before, began) = (agent.cpu_time(), Instant::now());
    sleep(Duration::from_secs(120));
    let percent = (agent.cpu_time() - before).div_duration_f64(began.elapsed()) * 100.0;
    println!(
        "idle agent: {:.1} MiB resident, {:.1} of it its own; {percent:.3}% of a core",
        agent.memory_mib("VmRSS"),
        agent.memory_mib("RssAnon")
    );
    assert_eq!(node.gpu_states(), ["free"; 8]);
}

#[test]
#[ignore = "a measurement"]
fn handover() {
    const JOBS: usize = 201;
    require_cgroups();
    let node = RealNode::start_in(Cluster::start(3, ""), Driver::with_gpus(1), "");
    let cluster = &node.cluster;
    cluster.start_job("-g1 -t10", "first", 0);
    // Each job records the time once and exits, so a gap includes the start and the exit of one shell.
    let ids: Vec<_> = (0..JOBS).map(|_| cluster.submit("-g1 -t1", "exec date +%s%N >>times")).collect();
    cluster.write("first.go", "");
    ids.iter().rev().for_each(|id| drop(cluster.cli.ok(&format!("wait {id}"))));
    let times: Vec<u64> = cluster.read("times").lines().map(|line| line.parse().unwrap()).collect();
    let mut gaps: Vec<_> = times.windows(2).map(|pair| Duration::from_nanos(pair[1] - pair[0])).collect();
    gaps.sort();
    assert_eq!(times.len(), JOBS);
    let [median, ninetieth, longest] = [gaps.len() / 2, gaps.len() * 9 / 10, gaps.len() - 1].map(|at| gaps[at]);
    println!("handover: median {median:.1?}, 90% within {ninetieth:.1?}, longest {longest:.1?}, of {}", gaps.len());
}
