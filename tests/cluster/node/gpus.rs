//! The gate, the GPUs' health, and what is shown of their use.

use std::fs;
use std::process::Command;

use berth_nvml_stand_in::{Driver, Event, code};
use serde_json::json;

use crate::harness::{Daemon, current_user, eventually, is_alive, wait_for};
use crate::support::files::write_under;
use crate::support::real_node::{RealNode, with_amd_gpus};

fn spawn_foreign_process(node: &RealNode, name: &str) -> Daemon {
    std::os::unix::fs::symlink("/bin/sleep", node.cluster.path(name)).unwrap();
    let mut command = Command::new(node.cluster.path(name));
    command.arg("600");
    let mut process = Daemon::new(name, node.cluster.path(name), command);
    process.start();
    process
}

#[test]
fn a_broken_driver_is_a_reported_fault_and_never_zero_gpus() {
    let mut node = RealNode::start(Driver { failure: Some(code::DRIVER_NOT_LOADED), ..Driver::with_gpus(2) }, "");
    let cli = node.cluster.cli.clone();
    assert!(cli.rows("nodes")[0]["driver_fault"].as_str().unwrap().contains("driver"));
    assert!(cli.run("gpus").stderr.contains("cannot tell what GPUs it has"));
    assert_eq!(cli.run(&format!("discover --nvml-library {:?}", node.library.library())).status, Some(1));
    cli.ok("run true");

    node.change_driver(|driver| driver.failure = None);
    eventually("the GPUs appear", || cli.rows("gpus").len() == 2);
    cli.ok("run -g1 true");
}

#[test]
fn a_stranger_is_shown_keeps_its_gpu_out_of_service_and_is_left_alive() {
    let mut node = RealNode::start(Driver::with_gpus(2), "allow_processes = ['site-gpu-exporter']");
    let (mut miner, exporter) =
        (spawn_foreign_process(&node, "miner"), spawn_foreign_process(&node, "site-gpu-exporter"));
    node.change_driver(|driver| {
        (driver.gpus[0].compute, driver.gpus[1].compute) = (vec![miner.pid()], vec![exporter.pid()])
    });
    // The job arrives before the monitor has seen the foreign process, so it is the gate that stops the job.
    let id = node.cluster.submit("--gpus 2", "touch ran");
    let expected = format!("process {} (\"miner\") of user {} is using it", miner.pid(), current_user());
    assert_eq!(node.await_withdrawal(0), expected);
    node.cluster.cli.await_state(id, "queued");
    assert!(!node.cluster.path("ran").exists() && is_alive(&miner.pid().to_string()));
    assert_eq!(node.gpu_states(), ["unavailable", "free"]);

    miner.kill();
    node.change_driver(|driver| driver.gpus[0].compute.clear());
    node.cluster.cli.await_state(id, "completed");
}

#[test]
fn a_stranger_is_killed_if_the_settings_say_so_and_a_job_is_not() {
    let mut node = RealNode::start(Driver::with_gpus(1), "kill_strangers = true");
    let (id, mut miner) = (node.cluster.start_job("-g1", "job", 0), spawn_foreign_process(&node, "miner"));
    let own = node.cluster.read("job.runs").trim().parse().unwrap();
    node.change_driver(|driver| driver.gpus[0].compute = vec![own, miner.pid()]);
    assert!(!miner.await_exit().success());
    node.change_driver(|driver| driver.gpus[0].compute = vec![own]);
    node.await_gpu(0, |gpu| gpu["reason"].is_null());
    node.cluster.write("job.go", "");
    node.cluster.cli.await_state(id, "completed");
}

#[test]
fn one_failing_gpu_of_eight_is_withdrawn_and_an_applications_xid_withdraws_nothing() {
    let mut node = RealNode::start(Driver::with_gpus(8), "");
    node.change_driver(|driver| {
        (driver.gpus[2].events, driver.gpus[5].query_failure) = (vec![Event::Xid(31)], Some(code::UNKNOWN))
    });
    assert!(node.await_withdrawal(5).starts_with("NVML cannot read it"));
    eventually("the Xid has been seen", || node.cluster.agents[0].log().contains("Xid 31"));
    assert_eq!(node.gpu_states().iter().filter(|state| *state == "free").count(), 7);
    node.cluster.cli.ok("run --gpus 7 -c1 true");
}

#[test]
fn a_fatal_xid_moves_the_gpus_bookings_and_an_operator_can_return_it() {
    let mut node = RealNode::start(Driver::with_gpus(2), "");
    let gpu = |shown: serde_json::Value| shown["nodes"][0]["gpus"][0]["index"].as_u64().unwrap() as usize;
    let booked = node.cluster.submit("-g1 --begin now+1h", "true");
    let faulty = gpu(node.cluster.cli.show(booked));
    node.change_driver(|driver| driver.gpus[faulty].events = vec![Event::Xid(119)]);
    assert!(node.await_withdrawal(faulty).starts_with("Xid 119"));
    eventually("the booking moves", || gpu(node.cluster.cli.show(booked)) != faulty);
    node.cluster.cli.ok(&format!("resume n1 --gpu {faulty}"));
    node.await_gpu(faulty, |gpu| gpu["state"] == "free");
}

#[test]
fn a_resume_outlives_the_leader_and_excuses_no_later_failure() {
    let mut node = RealNode::start(Driver::with_gpus(2), "");
    let restart_controller = |node: &mut RealNode| {
        node.cluster.controllers[0].restart();
    };
    node.change_driver(|driver| driver.gpus.iter_mut().for_each(|gpu| gpu.events = vec![Event::Xid(119)]));
    (0..2).for_each(|gpu| drop(node.await_withdrawal(gpu)));
    node.cluster.agents[0].terminate();
    node.change_driver(|driver| driver.gpus.iter_mut().for_each(|gpu| gpu.events.clear()));
    node.cluster.cli.ok("resume n1 --gpu 0");
    restart_controller(&mut node);
    node.cluster.agents[0].start();
    node.cluster.await_agents();
    node.cluster.cli.ok("run -g1 true");

    node.change_driver(|driver| driver.gpus[0].events = vec![Event::Xid(119)]);
    node.await_withdrawal(0);
    restart_controller(&mut node);
    node.cluster.await_agents();
    // Once this has taken effect, so has all that the new leader sent before it.
    node.cluster.cli.ok("resume n1 --gpu 1");
    node.await_gpu(1, |gpu| gpu["state"] == "free");
    assert_eq!(node.gpu_states(), ["unavailable", "free"]);
}

#[test]
fn ecc_errors_recovery_fields_and_leftovers_each_withdraw_just_their_gpu() {
    const RECOVERY_ACTION: u32 = 230;
    let (mut node, own) = (RealNode::start(Driver::with_gpus(6), ""), std::process::id());
    let healthy = node.driver.gpus.clone();
    node.change_driver(|driver| {
        driver.gpus[0].events = vec![Event::DoubleBitError];
        driver.gpus[1].fields = vec![(RECOVERY_ACTION, 1)];
        driver.gpus[2].used_mib = 30_000;
        driver.gpus[3].graphics = vec![own];
        driver.gpus[4].mps = vec![own];
    });
    let process = format!("process {own}");
    for (gpu, words) in ["double-bit ECC", "asks for a reset", "still in use", &process, &process].iter().enumerate() {
        assert!(node.await_withdrawal(gpu).contains(words), "{words}");
    }
    assert_eq!(node.cluster.cli.ok("run -g1 printenv BERTH_GPUS").trim(), healthy[5].uuid.as_str());

    node.change_driver(|driver| driver.gpus[1..].clone_from_slice(&healthy[1..]));
    eventually("all return but the one that needs a reset", || node.gpu_states()[1..] == ["free"; 5]);
    assert_eq!(node.gpu_states()[0], "unavailable");
}

#[test]
fn a_job_whose_gpu_drops_off_the_bus_ends_naming_it_whether_it_hangs_or_crashes() {
    for crashes in [false, true] {
        let mut node = RealNode::start(Driver::with_gpus(2), "");
        let id = node.cluster.start_job("-g1", "job", 1);
        let later = node.cluster.submit("--gpus 2 --begin now+2h", "true");
        let held = node.cluster.cli.show(id)["nodes"][0]["gpus"][0].clone();
        node.change_driver(|driver| {
            driver.gpus[held["index"].as_u64().unwrap() as usize].failure = Some(code::GPU_IS_LOST)
        });
        if crashes {
            node.cluster.write("job.go", "");
        }
        let reason = node.cluster.cli.await_state(id, "node_fail")["reason"].to_string();
        assert!(reason.contains(held["uuid"].as_str().unwrap()) && reason.contains("off the bus"), "{reason}");
        assert_eq!(node.cluster.cli.await_state(later, "queued")["exceptions"][0]["cause"], "lost_hardware");
        node.cluster.cli.ok("run -g1 true");
    }
}

#[test]
fn a_hung_driver_stops_no_heartbeat_and_no_job() {
    let mut node = RealNode::start(Driver::with_gpus(1), "");
    let id = node.cluster.start_job("-g1", "job", 3);
    node.change_driver(|driver| driver.hung = true);
    assert!(node.await_withdrawal(0).contains("did not answer"));
    assert_eq!(
        (&node.cluster.cli.rows("nodes")[0]["state"], &node.cluster.cli.show(id)["state"]),
        (&json!("up"), &json!("running"))
    );
    node.cluster.write("job.go", "");
    assert_eq!(node.cluster.cli.await_state(id, "failed")["exit_code"], 3);
    node.cluster.cli.ok("run true");
    node.change_driver(|driver| driver.hung = false);
    node.cluster.cli.ok("run -g1 true");
}

#[test]
fn after_a_reboot_the_ledger_follows_uuids_through_renumbering_replacement_and_mig() {
    let mut node = RealNode::start(Driver::with_gpus(3), "");
    let held = node.cluster.cli.json("alloc -g1 -c1 --begin now+1h")["nodes"][0]["gpus"][0].clone();
    node.cluster.agents[0].kill();
    node.change_driver(|driver| {
        let kept = driver.gpus.remove(held["index"].as_u64().unwrap() as usize);
        driver.gpus[0].uuid = "GPU-new".into();
        driver.gpus[1].split(&["3g.40gb", "3g.40gb"]);
        driver.gpus.push(kept);
    });
    node.cluster.agents[0].start();
    assert_eq!(node.await_gpu(3, |gpu| gpu["uuid"] == held["uuid"])["next"]["id"], 1);
    let types: Vec<_> = node.cluster.cli.rows("gpus").iter().map(|gpu| gpu["type"].clone()).collect();
    assert_eq!(types, ["h100", "h100_3g.40gb", "h100_3g.40gb", "h100"]);
    assert!(node.cluster.cli.ok("run -t1 -g h100_3g.40gb:1 printenv CUDA_VISIBLE_DEVICES").starts_with("MIG-"));
}

#[test]
fn a_gpu_that_is_held_and_unused_is_named_and_an_ended_job_keeps_what_it_used() {
    let mut node = RealNode::start(Driver::with_gpus(3), "");
    let cli = node.cluster.cli.clone();
    node.change_driver(|driver| {
        (driver.gpus[0].busy_percent, driver.gpus[0].power_w, driver.gpus[0].used_mib) = (80, 650, 900)
    });
    let busy = node.await_gpu(0, |gpu| gpu["busy_percent"] == 80);
    assert_eq!((&busy["power_w"], &busy["memory_used_mib"]), (&json!(650), &json!(900)));
    cli.ok("drain n1 --gpu 2 --reason spare");
    let work = "dd if=/dev/zero of=/dev/null bs=64M count=8; touch worked; until [ -e go ]; do sleep 0.1; done";
    let id = node.cluster.submit("--gpus 2", work);
    let idle =
        wait_for("a GPU has been idle a while", || Some(cli.rows("gpus --idle=2s")).filter(|idle| !idle.is_empty()));
    assert_eq!((idle.len(), &idle[0]["index"], &idle[0]["holder"]), (1, &json!(1), &json!(id)));
    assert!(cli.ok("gpus --idle").contains("idle for") && cli.rows("gpus --idle=1h").is_empty());
    node.cluster.write("go", "");
    let usage = cli.json(&format!("wait {id}"))["usage"].clone();
    let figure = |name: &str| usage[name].as_f64().unwrap();
    assert!((64.0..128.0).contains(&figure("peak_memory_mib")) && figure("cpu_s") > 0.0, "{usage}");
    assert!((39.0..41.0).contains(&figure("mean_gpu_percent")), "{usage}");
}

#[test]
fn amd_gpus_are_watched_through_sysfs_and_named_by_uuid_where_nothing_is_confined() {
    let node = with_amd_gpus("unconfined = true");
    let (cli, root) = (&node.cluster.cli, node.cluster.path("root/sys"));
    assert!(cli.ok("nodes").contains("unconfined: devices,memory,cpus"));
    let process = format!("class/kfd/kfd/proc/{}", std::process::id());
    write_under(&root, &format!("{process}/vram_100"), "1048576");
    write_under(&root, &format!("{process}/vram_200"), "0");
    write_under(&root, "bus/pci/devices/0000:02:00.0/hwmon/hwmon3/power1_average", "41000000");
    assert!(node.await_withdrawal(0).starts_with(&format!("process {}", std::process::id())));
    assert_eq!(node.await_gpu(1, |gpu| gpu["power_w"] == 41)["state"], "free");
    let show = "sh -c 'echo [$ROCR_VISIBLE_DEVICES] [${CUDA_VISIBLE_DEVICES-unset}]'";
    assert_eq!(cli.ok(&format!("run -g mi210:1 {show}")), "[GPU-0000000000000002] [unset]\n");
    assert_eq!(cli.ok(&format!("run {show}")), "[] []\n");

    let id = node.cluster.start_job("-g1", "job", 0);
    fs::remove_dir_all(root.join("class/kfd/kfd/topology/nodes/2")).unwrap();
    assert!(cli.await_state(id, "node_fail")["reason"].to_string().contains("GPU-0000000000000002"));
}
