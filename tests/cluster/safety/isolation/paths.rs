//! A path that a user chose is opened as that user, inside the job's confinement.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::stat::Mode;

use super::{add_real_node, make_folder, nobody, start_agent};
use crate::harness::{Cluster, eventually, fleet};
use crate::support::prerequisites::require_cgroups;
use crate::support::real_node::make_devices;

#[test]
fn a_log_that_is_replaced_by_a_link_shows_nothing_of_the_agents() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let id = cluster.submit("-o log", "echo own");
    cluster.cli.await_state(id, "completed");
    nix::unistd::mkfifo(&cluster.path("fifo"), Mode::S_IRWXU).unwrap();
    let descriptors = (0..32).map(|number| format!("/proc/self/fd/{number}"));
    for target in descriptors.chain(["/proc/self/cwd/n1.toml", "/dev/zero", "fifo"].map(String::from)) {
        fs::remove_file(cluster.path("log")).and_then(|()| symlink(&target, cluster.path("log"))).unwrap();
        cluster.cli.refuses(&format!("logs {id}"), 1, "cannot read");
    }
    cluster.cli.ok("run true");
}

#[test]
fn no_output_file_or_directory_leads_to_what_the_supervisor_has_open() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    for number in 0..12 {
        let ended =
            cluster.cli.await_state(cluster.submit(&format!("-g1 -o /proc/self/fd/{number}"), "true"), "failed");
        assert!(ended["reason"].as_str().unwrap().contains("cannot write to"), "{ended}");
    }
    assert_eq!(cluster.cli.ok("run -D /proc/self/cwd pwd -P"), "/\n");
}

mod needs_cgroups {
    use super::*;

    #[test]
    #[ignore = "needs cgroups"]
    fn an_output_file_cannot_be_a_gpu_that_the_job_does_not_hold() {
        require_cgroups();
        let mut cluster = Cluster::start(1, "");
        let minor = add_real_node(&mut cluster, "").gpus[0].minor.unwrap();
        start_agent(&mut cluster);
        make_devices(&cluster, &cluster.path("dev"), [(195, minor.into())]);
        let (user, gpu) = (nobody(&cluster), format!("../dev/195:{minor}"));
        symlink(&gpu, cluster.path("work/rank0")).unwrap();
        let reason = |flags: &str| {
            let id = user.id(&format!("submit {flags} --wrap true"));
            user.await_state(id, "failed")["reason"].as_str().unwrap().to_owned()
        };
        for flag in ["-o", "-e"] {
            assert!(reason(&format!("{flag} {gpu}")).contains("Operation not permitted"));
        }
        user.refuses("run -o rank%t true", 125, "Operation not permitted");
        // A job that holds the GPU gets past the device filter, and fails only because there is no driver.
        assert!(reason(&format!("-g1 -o {gpu}")).contains("No such device"));
    }

    #[test]
    #[ignore = "needs cgroups"]
    fn a_log_is_read_by_a_process_of_its_owner_whose_hang_stalls_nobody_else() {
        require_cgroups();
        let mut cluster = Cluster::start(1, "");
        add_real_node(&mut cluster, "");
        start_agent(&mut cluster);
        make_folder(&cluster.path("closed"), 0o700);
        cluster.write("closed/file", "secret");
        let user = nobody(&cluster);
        let id = user.id("submit -c1 --mem 64 -o log --wrap 'echo first; until [ -e go ]; do sleep 0.1; done'");
        let mut follower = user.spawn("follower", &format!("logs -f {id}"));
        eventually("it is followed", || follower.log().contains("first"));
        let parent = format!("\nPPid:\t{}\n", cluster.agents[0].pid());
        let is_nobodys_child = |pid: &String| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&parent) && status.contains("\nUid:\t65534\t")
        };
        let mut pids = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().into_string().ok());
        let reader = pids.find(is_nobodys_child).unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(reader.parse().unwrap()), nix::sys::signal::SIGSTOP).unwrap();
        assert_eq!(user.ok(&format!("logs {id}")), "first\n");
        follower.kill();
        eventually("the reader is killed", || !crate::harness::is_alive(&reader));

        cluster.write("work/go", "");
        user.await_state(id, "completed");
        for target in ["../closed/file", "/proc/self/environ"] {
            fs::remove_file(cluster.path("work/log")).and_then(|()| symlink(target, cluster.path("work/log"))).unwrap();
            user.refuses(&format!("logs {id}"), 1, "Permission denied");
        }
    }
}
