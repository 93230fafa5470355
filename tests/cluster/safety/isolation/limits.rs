//! A job cannot starve its node of processes, CPU time, memory or open files.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};

use super::{add_real_node, start_agent};
use crate::harness::{Cluster, Daemon, eventually, fleet};
use crate::support::cgroups::cgroups_of;
use crate::support::prerequisites::require_cgroups;

fn start(settings: &str) -> Cluster {
    let mut cluster = Cluster::start(1, "");
    add_real_node(&mut cluster, settings);
    start_agent(&mut cluster);
    cluster
}

#[test]
fn a_users_streams_leave_the_agent_files_to_start_a_job_with_and_the_rest_wait() {
    const OPEN_FILES: u64 = 192;
    let mut cluster = Cluster::start(1, &fleet(1, 0));
    cluster.agents[0].kill();
    let lower_limit = || Ok(setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES)?);
    // SAFETY: `setrlimit` is one system call, which is safe between fork and exec.
    unsafe { cluster.agents[0].command.pre_exec(lower_limit) };
    start_agent(&mut cluster);
    let id = cluster.submit("-c1 --mem 64", "echo first; until [ -e go ]; do sleep 0.1; done");
    cluster.cli.await_state(id, "running");

    let follow = |number| cluster.cli.spawn(&format!("follower{number}"), &format!("logs -f {id} --timeout 300"));
    let mut followers = Vec::from_iter((0..70).map(follow));
    let served = |followers: &[Daemon]| followers.iter().filter(|it| it.log().contains("first")).count() as u64;
    eventually("the user has all the streams that are allowed", || served(&followers) >= OPEN_FILES / 4);
    cluster.cli.await_state(cluster.submit("-c1 --mem 64", "true"), "completed");
    assert_eq!(served(&followers), OPEN_FILES / 4);

    cluster.write("go", "");
    followers.iter_mut().for_each(|follower| assert!(follower.await_exit().success(), "{}", follower.log()));
    assert_eq!(served(&followers), 70);
}

mod needs_cgroups {
    use super::*;

    #[test]
    #[ignore = "needs cgroups"]
    fn by_default_jobs_share_a_part_of_the_hosts_processes_and_are_the_first_to_be_killed_for_memory() {
        require_cgroups();
        let cluster = start("");
        cluster.start_job("-c1", "job", 0);
        let process = format!("/proc/{}", cluster.read("job.runs").trim());
        let number = |path: &str| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
        let cgroups = cgroups_of(&fs::read_to_string(format!("{process}/cgroup")).unwrap());
        let own = |file: &str| cgroups.iter().find_map(|folder| number(folder.join(file).to_str().unwrap()));
        let cores = cluster.cli.json("discover")["cores"].as_array().unwrap().len() as u64;
        assert!(own("pids.max").unwrap() * cores * 3 <= number("/proc/sys/kernel/pid_max").unwrap());
        assert!(own("cpu.weight") == Some(100) || own("cpu.shares") == Some(1024));
        assert_eq!(number(&format!("{process}/oom_score_adj")), Some(500));
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn neither_forks_nor_steps_take_a_job_past_its_processes() {
        require_cgroups();
        let cluster = start("processes_per_core = 16");
        let forks = "sh -c 'for each in $(seq 40); do sleep 600 & echo >>forks; done'";
        let stay = "echo >stayed; exec sleep 600";
        let id = cluster.submit("-c1", &format!("{forks}; sleep 600 & {stay}"));
        eventually("it has forked all that it can", || !cluster.read("stayed").is_empty());
        assert_eq!(cluster.read("forks").len(), 14);
        cluster.cli.refuses(&format!("exec {id} true"), 125, "it has all of the 16 processes");
        cluster.cli.ok(&format!("cancel {id}"));

        let id = cluster.start_job("-c1", "job", 0);
        let _second = cluster.cli.spawn("step", &format!("exec {id} sh -c 'echo >stepped; exec sleep 600'"));
        eventually("the step runs", || !cluster.read("stepped").is_empty());
        cluster.cli.refuses(&format!("exec {id} true"), 125, "allow 2 steps at once");
    }
}
