//! A job's output outlasts its next run and a full disk, and says why a step was stopped.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::start_agent;
use crate::harness::{Cluster, eventually, fleet};
use crate::support::prerequisites::require_root;

#[test]
fn a_job_that_runs_again_adds_to_its_log_unless_it_was_told_to_truncate() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let berth = crate::harness::berth_binary();
    for (name, flags, expected) in [("kept", "", "1\n2\n"), ("emptied", "--open-mode truncate", "2\n")] {
        cluster.write(name, "an older job's\n");
        let step = |file: &str| format!("{berth} run {flags} -o {name}.{file} printenv BERTH_ATTEMPT");
        let script = format!("echo $BERTH_ATTEMPT; {}; {}", step("step"), step("%t"));
        let id = cluster.submit(&format!("{flags} -o {name}"), &script);
        cluster.cli.await_state(id, "completed");
        cluster.cli.ok(&format!("requeue {id}"));
        assert_eq!(cluster.cli.await_state(id, "completed")["attempt"], 2);
        assert_eq!(["", ".step", ".0"].map(|end| cluster.read(&format!("{name}{end}"))), [expected; 3]);
    }
}

#[test]
fn a_failed_task_is_named_and_gives_its_status_to_a_job_of_two_nodes() {
    let cluster = Cluster::start(1, &fleet(2, 0));
    cluster.cli.ok("shims bin");
    let script = "[ $BERTH_RANK = 1 ] || { echo >up; exec sleep 600; }; until [ -e up ]; do sleep 0.1; done; exit 7";
    let cli = crate::harness::Cli { program: cluster.path("bin/srun"), ..cluster.cli.clone() };
    let line = "berth: error: task 1 on n2 exited with status 7, so the other tasks were stopped\n";
    cli.refuses(&format!("-K -N2 sh -c '{script}'"), 7, line);
    assert_eq!(cluster.cli.await_state(1, "failed")["exit_code"], 7);
    assert_eq!(cluster.cli.run("logs 1").stderr, line);
}

/// A file system of 8 MiB, which is unmounted when this is dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&path).output();
        let mounted = mounted.expect("this test needs the program `mount`");
        assert!(mounted.status.success(), "this test needs the right to mount: {mounted:?}");
        Self(path)
    }

    fn fill(&self) {
        fs::write(self.0.join("filler"), vec![1; 8 << 20]).unwrap_err();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_full_disk_holds_a_writer_back_and_costs_no_job_its_output_or_its_status() {
        require_root();
        let mut cluster = Cluster::start(1, "");
        let disk = SmallDisk::mount(cluster.path("n1"));
        cluster.add_fleet(&fleet(1, 0));
        start_agent(&mut cluster);
        let script =
            "echo >started; until [ -e full ]; do sleep 0.1; done; seq 9000; echo >wrote; seq 9001 3000000; exit 3";
        let mut writer = cluster.cli.spawn("writer", &format!("run -c1 --mem 1 sh -c '{script}'"));
        eventually("the writer runs", || !cluster.read("started").is_empty());
        let quiet = cluster.start_job("-c1 --mem 1", "quiet", 4);
        disk.fill();
        cluster.write("full", "");
        eventually("it has written", || !cluster.read("wrote").is_empty());
        cluster.write("quiet.go", "");
        assert_eq!(cluster.cli.await_state(quiet, "failed")["exit_code"], 4);

        fs::remove_file(disk.0.join("filler")).unwrap();
        assert_eq!(writer.await_exit().code(), Some(3));
        assert!(writer.log().lines().map(|line| line.parse().ok()).eq((1..=3_000_000).map(Some)));
    }
}
