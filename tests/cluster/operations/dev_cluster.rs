//! `berth dev`, on this machine's real hardware and on fleet files.

use std::fs;

use berth_nvml_stand_in::{Driver, StandIn};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cli, Daemon, eventually, is_alive, wait_for};

struct Dev {
    process: Daemon,
    /// It has no client file, and finds the dev cluster by itself.
    cli: Cli,
}

impl Dev {
    fn start(home: &TempDir, flags: &str, variables: &[(&str, &std::path::Path)]) -> Self {
        let cli = Cli::in_folder(home.path());
        let mut command = cli.command(&format!("dev --data dev {flags}"));
        command.envs(variables.iter().copied());
        let mut process = Daemon::new("dev", home.path().join("dev"), command);
        process.start();
        eventually("the cluster is ready", || process.data.join("client.toml").exists());
        Self { process, cli }
    }

    fn processes(&self) -> Vec<Value> {
        serde_json::from_slice(&fs::read(self.process.data.join("processes.json")).unwrap()).unwrap()
    }

    fn stop(mut self) {
        let processes = self.processes();
        assert!(self.process.terminate().success());
        assert!(!processes.iter().any(|process| is_alive(&process["pid"].to_string())));
    }
}

#[test]
fn with_no_fleet_it_finds_this_machine_and_pins_a_job_to_its_cores() {
    let home = TempDir::new().unwrap();
    let dev = Dev::start(&home, "--replicas 1", &[]);
    let node = &dev.cli.rows("nodes")[0];
    let allowed = nix::sched::sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = (0..nix::sched::CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).count();
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let memory_kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert_eq!(
        (&node["cpus"], &node["memory_mib"], &node["simulated"]),
        (&json!(cpus), &json!(memory_kib / 1024), &json!(false))
    );

    let output = dev.cli.ok("run -c1 grep Cpus_allowed_list /proc/self/status");
    let pinned = berth_formats::idset::parse(output.split_whitespace().nth(1).unwrap()).unwrap();
    let core = dev.cli.show(1)["nodes"][0]["cores"][0].as_u64().unwrap() as usize;
    assert_eq!(json!(Vec::from_iter(pinned.iter())), dev.cli.json("discover")["cores"][core]["cpus"]);
    dev.stop();
}

#[test]
fn with_a_driver_the_same_agent_lists_its_gpus_and_a_job_gets_one() {
    let home = TempDir::new().unwrap();
    let mut driver = Driver::with_gpus(2);
    // The locks are host-wide, so these GPUs must be no other test's.
    driver.gpus.iter_mut().for_each(|gpu| gpu.uuid = format!("GPU-{}", uuid::Uuid::new_v4()));
    let library = StandIn::install(&home.path().join("nvml"), &driver).unwrap();
    let dev = Dev::start(&home, "--replicas 1", &[("LD_LIBRARY_PATH", library.library().parent().unwrap())]);
    let listed: Vec<_> =
        dev.cli.rows("gpus").iter().map(|gpu| json!([gpu["uuid"], gpu["type"], gpu["state"]])).collect();
    assert_eq!(listed, Vec::from_iter(driver.gpus.iter().map(|gpu| json!([gpu.uuid, "h100", "free"]))));
    // With a device filter, which needs root, CUDA sees only the job's GPU and numbers it 0. Without one, the GPU is
    // named by its UUID.
    let is_filtered = !dev.cli.rows("nodes")[0]["unenforced"].as_array().unwrap().contains(&json!("devices"));
    let uuid = driver.gpus[0].uuid.as_str();
    let shown = dev.cli.ok("run --gpus h100:1 printenv BERTH_GPUS CUDA_VISIBLE_DEVICES");
    assert_eq!(Vec::from_iter(shown.lines()), [uuid, if is_filtered { "0" } else { uuid }]);
    dev.stop();
}

#[test]
fn the_demo_fleet_runs_a_gpu_job_outlives_a_child_and_reopens() {
    let home = TempDir::new().unwrap();
    let dev = Dev::start(&home, "--demo", &[]);
    let gpus = dev.cli.rows("gpus");
    assert_eq!(gpus.len(), 8);
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    assert_eq!(dev.cli.ok("run -t15m -N1 -n1 -c24 -g 1 hostname").trim(), host);
    let job = dev.cli.show(1);
    let share = &job["nodes"][0];
    assert_eq!((&job["state"], &job["time_limit_s"]), (&json!("completed"), &json!(900)));
    assert_eq!((share["cores"].as_array().unwrap().len(), share["gpus"].as_array().unwrap().len()), (24, 1));
    assert!(gpus.iter().any(|gpu| gpu["uuid"] == share["gpus"][0]["uuid"]));

    let leader = dev.cli.json("cluster status")["leader"].clone();
    let pid_of_leader = || dev.processes().into_iter().find(|process| process["address"] == leader)?["pid"].as_i64();
    let killed = pid_of_leader().unwrap();
    kill(Pid::from_raw(killed as i32), Signal::SIGKILL).unwrap();
    let reservation = dev.cli.json("alloc --gpus 4 --at now+1h");
    wait_for("the killed controller is back", || pid_of_leader().filter(|&pid| pid != killed));
    dev.cli.refuses("dev --data dev", 1, "another");
    dev.stop();

    let dev = Dev::start(&home, "", &[]);
    assert_eq!(dev.cli.rows("list --all"), [job, reservation]);
    dev.stop();
}

#[test]
fn a_restart_with_a_wrong_clock_fails_no_reservation_and_says_what_is_wrong() {
    let home = TempDir::new().unwrap();
    let dev = Dev::start(&home, "--replicas 1", &[]);
    let reservation = dev.cli.id("alloc -t1h --at now+1h");
    dev.stop();

    let (control, library) = (home.path().join("control"), crate::support::host_faults::preload_library());
    fs::create_dir_all(control.join("synced")).unwrap();
    fs::write(control.join("clock-shift-s"), (8 * 3600).to_string()).unwrap();
    let dev = Dev::start(&home, "", &[("LD_PRELOAD", &library), ("BERTH_PRELOAD_CONTROL", &control)]);
    assert_eq!(dev.cli.show(reservation)["state"], "booked");
    assert!(dev.process.log().contains("accept-time"), "{}", dev.process.log());
    dev.stop();
}
