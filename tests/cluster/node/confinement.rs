//! What the kernel enforces. `make cgroups` also runs these on a kernel with only cgroup v2, and with only v1.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use berth_nvml_stand_in::Driver;
use nix::sys::signal::{SIGKILL, SIGSTOP, kill};
use nix::unistd::{Pid, User};
use serde_json::json;

use crate::harness::{Cluster, CommandOutput, Daemon, berth_binary, eventually, is_alive, wait_for};
use crate::support::cgroups::{cgroups_of_process, remove_guest};
use crate::support::files::write_under;
use crate::support::prerequisites::require_cgroups;
use crate::support::real_node::{RealNode, make_devices, with_amd_gpus};

/// Prints the GPUs that a task is told of, and then those that it can open when it asks for another.
const SHOW_GPUS: &str = "sh -c 'echo [$CUDA_VISIBLE_DEVICES] $(CUDA_VISIBLE_DEVICES=2 ./probe)'";

/// Starts a node with eight GPUs, of which only those in `usable` are in service.
fn with_gpus(usable: &[u32], settings: &str) -> RealNode {
    let node = RealNode::start(Driver::with_gpus(8), settings);
    make_devices(&node.cluster, &node.cluster.path("dev"), (0..8).map(|minor| (195, minor)));
    assert_eq!(node.cluster.cli.rows("nodes")[0]["unenforced"], json!([]));
    for index in (0..8).filter(|index| !usable.contains(index)) {
        node.cluster.cli.ok(&format!("drain n1 --gpu {index} --reason unused"));
    }
    node
}

/// Starts a shell that is adopted as PAM would adopt a login, and that keeps running. Returns it, and the GPUs that it
/// can open.
fn log_in(node: &RealNode, name: &str, user: &str) -> (Daemon, String) {
    let mut shell = Command::new("sh");
    shell.args(["-c", "$0 adopt --config n1.toml && ./probe && echo done && exec sleep 600", &berth_binary()]);
    shell.env("PAM_USER", user).env("PAM_TYPE", "open_session").current_dir(node.cluster.path(""));
    let mut login = Daemon::new(name, node.cluster.path(name), shell);
    login.start();
    let seen =
        wait_for("it has looked", || Some(login.log().strip_suffix("\ndone\n")?.rsplit('\n').next()?.to_owned()));
    (login, seen)
}

/// Copies `berth` and its libraries, since the build may be in a home folder that other users cannot read.
fn copy_for_any_user(folder: &Path) -> Command {
    let listed =
        CommandOutput::new(Command::new(berth_binary()).env("LD_TRACE_LOADED_OBJECTS", "1").output().unwrap()).stdout;
    let libraries = listed.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
    fs::create_dir(folder).unwrap();
    assert!(Command::new("cp").arg(berth_binary()).args(libraries).arg(folder).status().unwrap().success());
    let mut command = Command::new(folder.join("berth"));
    command.env("LD_LIBRARY_PATH", folder);
    command
}

mod needs_cgroups {
    use super::*;

    #[test]
    #[ignore = "needs cgroups"]
    fn a_job_can_open_exactly_its_own_gpus_by_their_minors_and_counts_them_from_0() {
        require_cgroups();
        let node = with_gpus(&[6, 7], "");
        let cli = &node.cluster.cli;
        assert_eq!(cli.ok(&format!("run --gpus 2 {SHOW_GPUS}")), "[0,1] 195:4 195:5\n");
        let cpu_job = cli.command(&format!("run {SHOW_GPUS}")).env("CUDA_VISIBLE_DEVICES", "0").output().unwrap();
        assert_eq!(CommandOutput::new(cpu_job).stdout, "[]\n");
        cli.ok("resume n1 --gpu 0");
        let all = cli.ok("run --gpus 3 sh -c 'echo $BERTH_GPUS; ./probe'");
        assert!(all.starts_with(&node.driver.gpus[0].uuid) && all.ends_with("\n195:2 195:4 195:5\n"), "{all}");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn each_task_is_told_of_its_own_gpu_and_can_open_all_of_its_jobs() {
        require_cgroups();
        let node = with_gpus(&[6, 7], "");
        let cli = &node.cluster.cli;
        assert_ne!(cli.rows("nodes")[0]["cpus"], 1, "this test needs two CPUs");
        let ranks = cli.ok(&format!("run -n2 -g1 -c1 {SHOW_GPUS}"));
        let mut ranks: Vec<_> = ranks.lines().collect();
        ranks.sort();
        assert_eq!(ranks, ["[0] 195:4 195:5", "[1] 195:4 195:5"], "the job is confined, and not each task");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_neighbours_gpu_stays_denied_after_the_agent_is_killed_and_replaced_by_another_build() {
        require_cgroups();
        let mut node = with_gpus(&[0], "gpus_by_uuid = true");
        let each = "until [ -e $turn ]; do sleep 0.1; done; ./probe >>seen";
        let id =
            node.cluster.submit("-g1", &format!("echo $$ >pid; for turn in up down back; do {each}; done; exit 4"));
        let look = |cluster: &Cluster, turn: &str, times: usize| {
            cluster.write(turn, "");
            eventually("the job looks", || cluster.read("seen").lines().count() == times);
            assert_eq!(cluster.read("seen"), "195:2\n".repeat(times));
        };
        look(&node.cluster, "up", 1);
        let cgroups = cgroups_of_process(&node.cluster.read("pid"));
        node.cluster.agents[0].kill();
        look(&node.cluster, "down", 2);

        let upgraded = node.cluster.path("upgraded");
        assert!(Command::new("cp").arg(berth_binary()).arg(&upgraded).status().unwrap().success());
        node.cluster.agents[0].command = Command::new(upgraded);
        node.cluster.agents[0].command.args(["agent", "--config"]).arg(node.cluster.cli.folder.join("n1.toml"));
        node.cluster.agents[0].start();
        let step = node.cluster.cli.ok(&format!("exec {id} sh -c 'echo $CUDA_VISIBLE_DEVICES; ./probe'"));
        assert_eq!(step, format!("{}\n195:2\n", node.driver.gpus[0].uuid));
        look(&node.cluster, "back", 3);
        assert_eq!(node.cluster.cli.await_state(id, "failed")["exit_code"], 4);
        assert!(cgroups.iter().all(|folder| !folder.exists()), "{cgroups:?}");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_job_cannot_leave_its_cpus_and_is_out_of_memory_even_if_its_shell_exits_well() {
        require_cgroups();
        let node = RealNode::start(Driver::with_gpus(0), "");
        let cli = &node.cluster.cli;
        let stray = "run -c1 sh -c 'taskset -p ffffffff $$ >&2; nproc'";
        let reached: usize = cli.ok(stray).trim().parse().unwrap();
        let core = cli.show(1)["nodes"][0]["cores"][0].as_u64().unwrap() as usize;
        assert_eq!(reached, cli.json("discover")["cores"][core]["cpus"].as_array().unwrap().len());

        let take = |mib| format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1; exit 0");
        let [modest, greedy] = [24, 200].map(|mib| node.cluster.submit("--mem 64", &take(mib)));
        cli.await_state(modest, "completed");
        let ended = cli.await_state(greedy, "out_of_memory");
        assert_eq!(ended["exit_code"], 0);
        assert!((60..=65).contains(&ended["usage"]["peak_memory_mib"].as_u64().unwrap()), "{ended}");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_process_that_escaped_its_session_and_its_supervisor_is_dead_before_the_gpu_is_offered_again() {
        require_cgroups();
        let node = with_gpus(&[0], "");
        let escape = r#"(setsid bash -c 'ulimit -Sx unlimited; trap "" TERM; echo $$ >escapee; exec sleep 600' &)"#;
        let supervisors = "echo $PPID $(cut -d' ' -f4 /proc/$PPID/stat) >supervisors";
        let id = node
            .cluster
            .submit("-g1", &format!("{escape}; until [ -s escapee ]; do sleep 0.1; done; {supervisors}; sleep 600"));
        let next = node.cluster.submit("-g1", "! grep -qs '[RS] (' /proc/$(cat escapee)/status");
        let supervisors =
            wait_for("it has escaped", || Some(node.cluster.read("supervisors")).filter(|pids| pids.ends_with('\n')));
        let cgroups = cgroups_of_process(&node.cluster.read("escapee"));
        // Only cgroup v2 lets a parent take a controller away. `make cgroups` runs this on such a kernel.
        if let Some(own) = cgroups.iter().find(|folder| folder.join("cpuset.cpus.effective").exists()) {
            let taken_away = fs::write(own.with_file_name("cgroup.subtree_control"), "-cpuset");
            assert!(taken_away.is_err(), "a running job has lost its cpuset");
        }
        for signal in [SIGSTOP, SIGKILL] {
            supervisors.split_whitespace().for_each(|pid| _ = kill(Pid::from_raw(pid.parse().unwrap()), signal));
        }
        node.cluster.cli.await_state(id, "node_fail");
        node.cluster.cli.ok(&format!("wait {next}"));
        assert!(cgroups.iter().all(|folder| !folder.exists()), "{cgroups:?}");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn mig_instances_and_amd_gpus_are_confined_to_their_own_device_files() {
        require_cgroups();
        let (cluster, mut driver) = (Cluster::start(1, ""), Driver::with_gpus(2));
        driver.gpus[0].split(&["1g.10gb", "2g.20gb"]);
        write_under(&cluster.path("root"), "proc/devices", "4000 nvidia-caps");
        let minors = "gpu2/gi1/access 282\ngpu2/gi1/ci0/access 283\ngpu2/gi2/access 291\ngpu2/gi2/ci0/access 292";
        write_under(&cluster.path("root"), "proc/driver/nvidia-caps/mig-minors", minors);
        make_devices(
            &cluster,
            &cluster.path("dev"),
            [(195, 2), (195, 3), (4000, 282), (4000, 283), (4000, 291), (4000, 292)],
        );
        let mig = RealNode::start_in(cluster, driver, "sysroot = 'root'");
        assert_eq!(mig.cluster.cli.ok("run -g h100_2g.20gb:1 ./probe"), "195:2 4000:291 4000:292\n");

        let amd = with_amd_gpus("");
        make_devices(&amd.cluster, &amd.cluster.path("dev"), [(226, 128), (226, 136)]);
        amd.cluster.cli.ok("drain n1 --gpu 0 --reason unused");
        assert_eq!(amd.cluster.cli.ok("run -g1 sh -c 'echo $ROCR_VISIBLE_DEVICES; ./probe'"), "0\n226:136\n");
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_login_joins_its_users_allocation_and_ends_with_it_or_else_sees_no_gpu() {
        require_cgroups();
        let mut node = with_gpus(&[1], "");
        assert_eq!(log_in(&node, "operator", "root").1.split(' ').count(), 8);
        let id = node.cluster.cli_as("user", "nobody").id("alloc -g1 --wait");
        let (mut guest, seen) = log_in(&node, "guest", "daemon");
        let cgroups = cgroups_of_process(&guest.pid().to_string());
        guest.kill();
        remove_guest(&cgroups);
        assert_eq!(seen, "");

        let (mut first, seen) = log_in(&node, "first", "nobody");
        assert!(seen == "195:3" && first.log().contains(&format!("allocation {id}")), "{}", first.log());
        node.cluster.agents[0].kill();
        let (second, seen) = log_in(&node, "second", "nobody");
        assert_eq!(seen, "195:3");
        node.cluster.agents[0].start();
        node.cluster.cli.ok(&format!("release {id}"));
        node.cluster.cli.await_state(id, "completed");
        assert!(!first.await_exit().success() && !is_alive(&second.pid().to_string()));
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_job_has_its_users_ids_and_limits_and_an_agent_without_root_says_what_it_cannot_enforce() {
        require_cgroups();
        let (mut cluster, nobody) = (Cluster::start(1, ""), User::from_name("nobody").unwrap().unwrap());
        write_under(&cluster.path("root"), "etc/security/limits.conf", "nobody - nofile 321");
        let user = cluster.cli_as("user", "nobody");
        cluster.add_agent("n1", "sysroot = 'root'");
        cluster.add_agent("n2", "sysroot = 'root'");
        fs::create_dir(cluster.path("n2")).unwrap();
        for own in ["n2", "certs", "certs/agent-n2.key"] {
            std::os::unix::fs::chown(cluster.path(own), Some(nobody.uid.as_raw()), None).unwrap();
        }
        cluster.agents[1].command = copy_for_any_user(&cluster.path("program"));
        let settings = cluster.path("n2.toml");
        cluster.agents[1]
            .command
            .args(["agent", "--config"])
            .arg(settings)
            .uid(nobody.uid.as_raw())
            .gid(nobody.gid.as_raw());
        for agent in &mut cluster.agents {
            agent.command.args(["--allow-user", "nobody"]);
            agent.start();
        }
        cluster.await_agents();
        let unenforced: Vec<_> = cluster.cli.rows("nodes").iter().map(|node| node["unenforced"].clone()).collect();
        assert_eq!(unenforced, [json!([]), json!(["devices", "memory", "cpus"])]);
        let expected = format!("{} {} 321\n", nobody.uid, nobody.gid);
        assert_eq!(user.ok("run -N2 sh -c 'echo $(id -u) $(id -G) $(ulimit -Hn)'"), expected.repeat(2));
    }
}
