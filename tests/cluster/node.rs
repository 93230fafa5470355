//! The agent on a real node, with NVML played by the stand-in library.

use berth_nvml_stand_in::{Driver, StandIn, code};
use serde_json::json;

use crate::harness::{Cluster, eventually, fleet, is_alive, until};

fn with_driver(driver: &Driver) -> (Cluster, StandIn) {
    let mut cluster = Cluster::start(1, "");
    let library = StandIn::install(&cluster.path("nvml"), driver).unwrap();
    cluster.add_agent("n1", &format!("nvml_library = {:?}\nlock_directory = 'locks'\n", library.library())).start();
    cluster.await_agents();
    (cluster, library)
}

#[test]
fn a_broken_driver_is_a_reported_fault_and_never_zero_gpus() {
    let broken = Driver { failure: Some(code::DRIVER_NOT_LOADED), ..Driver::with_gpus(2) };
    let (cluster, library) = with_driver(&broken);
    assert!(cluster.cli.rows("nodes")[0]["driver_fault"].as_str().unwrap().contains("driver"));
    assert!(cluster.cli.run("gpus").stderr.contains("cannot tell what GPUs it has"));
    assert_eq!(cluster.cli.run(&format!("discover --nvml-library {:?}", library.library())).status, Some(1));
    cluster.cli.ok("run true");

    library.set(&Driver::with_gpus(2)).unwrap();
    eventually("the GPUs appear", || cluster.cli.rows("gpus").len() == 2);
    cluster.cli.ok("run -g1 true");
}

#[test]
fn the_gate_keeps_a_job_off_a_gpu_that_a_stranger_is_using() {
    let mut driver = Driver::with_gpus(1);
    driver.gpus[0].compute = vec![std::process::id()];
    let (cluster, library) = with_driver(&driver);
    let id = cluster.submit("-g1", "touch ran");
    let gpu =
        until("the GPU is quarantined", || cluster.cli.rows("gpus").pop().filter(|gpu| gpu["state"] == "unavailable"));
    assert!(gpu["reason"].as_str().unwrap().contains(&std::process::id().to_string()), "{gpu}");
    cluster.cli.await_state(id, "queued");
    assert!(!cluster.path("ran").exists());

    library.set(&Driver::with_gpus(1)).unwrap();
    assert_eq!(cluster.cli.json(&format!("wait {id}"))["exceptions"][0]["cause"], "lost_hardware");
    assert!(cluster.path("ran").exists());
}

#[test]
fn a_job_and_its_output_outlive_their_agent() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let script = "echo before; until [ -e go ]; do sleep 0.1; done; echo after; touch done; exit 9";
    let mut run = cluster.cli.spawn("run", &format!("run -g1 sh -c '{script}'"));
    eventually("it runs", || run.log().contains("before"));
    cluster.agents[0].kill();
    cluster.write("go", "");
    eventually("it ends with no agent", || cluster.path("done").exists());
    cluster.agents[0].start();
    assert_eq!(run.await_exit().code(), Some(9));
    assert_eq!(Vec::from_iter(run.log().lines().filter(|line| !line.starts_with("berth: "))), ["before", "after"]);
    assert_eq!(cluster.cli.show(1)["attempt"], json!(1));
}

#[test]
fn a_job_on_a_node_with_no_agent_runs_to_its_limit_and_no_further() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let id = cluster.start_job("-t8s", "job", 0);
    cluster.agents[0].kill();
    eventually("its supervisor stops it", || !is_alive(&cluster.read("job.runs")));
    cluster.agents[0].start();
    cluster.cli.await_state(id, "timeout");
}

#[test]
fn a_job_of_an_unknown_user_fails_and_drains_nothing() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    cluster.person("user", "no-such-account").refuses("run true", 125, "no-such-account");
    cluster.cli.refuses("run -D /no/such/folder true", 125, "/no/such/folder");
    cluster.cli.ok("run true");
}
