//! A GPU fault or a drain stops no more work than it must, and is not forgotten.

use berth_nvml_stand_in::{Driver, Event};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Daemon, eventually, fleet, wait_for};
use crate::support::real_node::RealNode;

fn gpus(shown: &Value) -> Vec<usize> {
    let held = shown["nodes"][0]["gpus"].as_array().unwrap();
    held.iter().map(|gpu| gpu["index"].as_u64().unwrap() as usize).collect()
}

fn reason(cluster: &Cluster, id: u64) -> String {
    cluster.cli.show(id)["reason"].as_str().unwrap_or_default().to_owned()
}

/// Starts a command that runs until the file `NAME.go` exists.
fn start_command(cluster: &Cluster, name: &str, command: &str) -> Daemon {
    let script = format!("touch {name}.began; until [ -e {name}.go ]; do sleep 0.1; done; echo survived");
    let process = cluster.cli.spawn(name, &format!("{command} sh -c '{script}'"));
    eventually("the command runs", || cluster.path(format!("{name}.began")).exists());
    process
}

#[test]
fn a_reservation_and_its_work_outlast_a_fatal_xid_on_an_idle_gpu() {
    for xid in [79, 119] {
        let mut node = RealNode::start(Driver::with_gpus(2), "");
        let cli = node.cluster.cli.clone();
        let id = cli.id("alloc --gpus 2 -t1h");
        let job = node.cluster.start_job(&format!("--in {id} -g1 -t10"), "job", 0);
        let healthy = gpus(&cli.show(job))[0];
        let mut shell = (xid == 79).then(|| start_command(&node.cluster, "shell", &format!("exec {id}")));
        node.change_driver(|driver| driver.gpus[1 - healthy].events = vec![Event::Xid(xid)]);
        node.await_withdrawal(1 - healthy);
        let message = reason(&node.cluster, id);
        assert!(
            message.contains(&format!("without GPU {} of n1", 1 - healthy)) && message.contains("Xid"),
            "{message}"
        );
        let count = format!("exec {id} printenv SLURM_GPUS_ON_NODE");
        assert_eq!(cli.ok(&count), "1\n");

        ["job.go", "shell.go"].into_iter().for_each(|file| drop(node.cluster.write(file, "")));
        cli.await_state(job, "completed");
        assert!(shell.as_mut().is_none_or(|shell| shell.await_exit().success()));
        node.change_driver(|driver| driver.gpus[1 - healthy].events.clear());
        cli.ok(&format!("resume n1 --gpu {}", 1 - healthy));
        eventually("commands have both GPUs again", || cli.ok(&count) == "2\n");
        assert_eq!(cli.show(id)["state"], "running");
    }
}

#[test]
fn a_reservation_takes_another_gpu_and_only_the_job_on_the_lost_one_is_run_again() {
    let mut node = RealNode::start(Driver::with_gpus(3), "");
    let cli = node.cluster.cli.clone();
    cli.ok("run --gpus 3 true");
    let id = cli.id("alloc --gpus 2 -c2 -t1h");
    cli.ok(&format!("exec {id} true"));
    let [healthy, affected] = ["healthy", "affected"]
        .map(|name| node.cluster.start_job(&format!("--in {id} -g1 -c1 -t10 --requeue"), name, 0));
    let faulty = gpus(&cli.show(affected))[0];
    node.change_driver(|driver| driver.gpus[faulty].events = vec![Event::Xid(79)]);
    eventually("the job runs again", || node.cluster.read("affected.runs").lines().count() == 2);
    let held = gpus(&cli.show(id));
    assert!(held.len() == 2 && !held.contains(&faulty) && reason(&node.cluster, id).contains("in place of GPU"));
    assert_eq!(cli.ok(&format!("exec {id} printenv SLURM_GPUS_ON_NODE")), "2\n");
    node.cluster.write("healthy.go", "");
    assert_eq!(cli.await_state(healthy, "completed")["attempt"], 1);
    cli.ok("audit");
}

#[test]
fn a_step_is_stopped_only_if_it_was_given_the_lost_gpu() {
    let mut node = RealNode::start(Driver::with_gpus(2), "");
    node.cluster.cli.ok("shims bin");
    let id = node.cluster.cli.id("alloc --gpus 2 -n2 -c1 -t1h");
    let mut srun = node.cluster.cli.clone();
    srun.program = node.cluster.path("bin/srun");
    let [mut first, mut second] = ["first", "second"].map(|name| {
        let script = format!("touch {name}.began; until [ -e go ]; do sleep 0.1; done");
        let step = srun.spawn(name, &format!("--jobid {id} -n1 -c1 --gpus 1 --exact sh -c '{script}'"));
        eventually("the step runs", || node.cluster.path(format!("{name}.began")).exists());
        step
    });
    let faulty = gpus(&node.cluster.cli.show(id))[0];
    node.change_driver(|driver| driver.gpus[faulty].events = vec![Event::Xid(79)]);
    assert!(!first.await_exit().success());
    node.cluster.write("go", "");
    assert!(second.await_exit().success());
}

#[test]
fn a_reservation_outlasts_a_node_that_has_lost_it() {
    let cluster = Cluster::start(1, &fleet(2, 1));
    let id = cluster.cli.id("alloc -N2 --gpus-per-node 1 -t1h");
    let mut shell = start_command(&cluster, "shell", &format!("exec {id} -w n1"));
    // Its supervisor is the parent of the process that watches the task.
    let supervisor = cluster.cli.ok(&format!("exec {id} -w n2 sh -c 'cut -d\" \" -f4 /proc/$PPID/stat'"));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(supervisor.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    let again = wait_for("commands run there again", || {
        Some(cluster.cli.run(&format!("exec {id} -w n2 echo again"))).filter(|output| output.status == Some(0))
    });
    cluster.write("shell.go", "");
    assert!(again.stdout == "again\n" && shell.await_exit().success());
    cluster.cli.ok(&format!("release {id}"));
    cluster.cli.await_state(id, "completed");
}

#[test]
fn resuming_a_node_leaves_out_a_drained_gpu_and_says_how_to_return_it() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    cluster.cli.ok("shims bin");
    let mut scontrol = cluster.cli.clone();
    scontrol.program = cluster.path("bin/scontrol");
    cluster.cli.ok("drain n1 --gpu 1 --reason 'gives wrong sums'");
    for (cli, resume) in [(&cluster.cli, "resume n1"), (&scontrol, "update NodeName=n1 State=RESUME")] {
        scontrol.ok("update NodeName=n1 State=DRAIN Reason=patching");
        let message = cli.run(resume).stderr;
        assert!(message.contains("gives wrong sums") && message.contains("`berth resume n1 --gpu 1`"), "{message}");
        let states = Vec::from_iter(cluster.cli.rows("gpus").into_iter().map(|gpu| gpu["state"].clone()));
        assert_eq!(states, ["free", "unavailable"]);
    }
    assert_eq!(cluster.cli.run("resume n1 --gpu 1").stderr, "");
    cluster.cli.ok("run --gpus 2 true");
}

#[test]
fn a_new_leader_ends_a_job_whose_node_never_launched_it() {
    let mut cluster = Cluster::start(3, &fleet(3, 1));
    cluster.agents[1].signal(Signal::SIGSTOP);
    let mut run = cluster.cli.spawn("run", "run -N2 -w n1,n2 -t1h sh -c 'touch began; exec sleep 600'");
    eventually("one rank runs", || cluster.path("began").exists());
    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    eventually("its node is silent", || reason(&cluster, 1).contains("silent"));
    eventually("it is stopped", || cluster.cli.show(1)["state"] == "releasing");
    cluster.agents[1].signal(Signal::SIGCONT);
    assert!(!run.await_exit().success());
    assert!(cluster.cli.await_state(1, "node_fail")["reason"].to_string().contains("n2 did not launch it"));
}
