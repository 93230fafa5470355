//! The agent on a real node, with NVML played by the stand-in library and GPUs by device files that have no driver.

mod applications;
mod confinement;
mod figures;
mod gpus;
mod survival;
mod terms;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_nvml_stand_in::{Driver, StandIn};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nix::unistd::{AccessFlags, Uid, access};
use serde_json::Value;

use crate::harness::{Cluster, wait_for};
pub use confinement::cgroups_of;

/// A cluster whose one node, `n1`, is this machine.
pub struct Node {
    pub cluster: Cluster,
    driver: Driver,
    library: StandIn,
}

impl Node {
    pub fn start(driver: Driver, settings: &str) -> Self {
        Self::prepared(Cluster::start(1, ""), driver, settings)
    }

    fn prepared(mut cluster: Cluster, driver: Driver, settings: &str) -> Self {
        let library = StandIn::install(&cluster.path("nvml"), &driver).unwrap();
        let own = format!("nvml_library = {:?}\nlock_directory = 'locks'\n", library.library());
        cluster.add_agent("n1", &(own + settings)).start();
        cluster.await_agents();
        Self { cluster, driver, library }
    }

    pub fn change(&mut self, edit: impl FnOnce(&mut Driver)) {
        edit(&mut self.driver);
        self.library.set(&self.driver).unwrap();
    }

    pub fn states(&self) -> Vec<String> {
        self.cluster.cli.rows("gpus").iter().map(|gpu| gpu["state"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn await_gpu(&self, index: usize, is_so: impl Fn(&Value) -> bool) -> Value {
        wait_for("the GPU changes", || self.cluster.cli.rows("gpus").into_iter().nth(index).filter(&is_so))
    }

    /// Gives the reason.
    #[track_caller]
    pub fn await_withdrawal(&self, index: usize) -> String {
        self.await_gpu(index, |gpu| gpu["reason"].is_string())["reason"].as_str().unwrap().to_owned()
    }
}

/// A shell writes it, or a child that another test has just forked could hold it open, and it could not be run.
fn write_program(cluster: &Cluster, name: &str, script: &str) {
    let text = cluster.write("program.txt", &format!("#!/bin/sh\n{script}\n"));
    assert!(std::process::Command::new("cp").arg(text).arg(cluster.path(name)).status().unwrap().success());
    fs::set_permissions(cluster.path(name), Permissions::from_mode(0o755)).unwrap();
}

fn write_under(root: &Path, path: &str, text: &str) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), format!("{text}\n")).unwrap();
}

fn cgroup_mounts() -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    mounts
        .lines()
        .filter(|line| line.split(' ').nth(2).unwrap().starts_with("cgroup"))
        .map(|line| line.split(' ').nth(1).unwrap().into())
        .collect()
}

/// A container's hierarchies may be read-only inside a folder that is not.
pub fn can_confine() -> bool {
    let can = Uid::effective().is_root() && cgroup_mounts().iter().any(|it| access(it, AccessFlags::W_OK).is_ok());
    if !can {
        eprintln!("skipped: this needs root, and cgroups that can be written");
    }
    can
}

/// Makes the device files in `folder`, and a program `probe` that prints those which the kernel lets it at.
pub fn make_devices(cluster: &Cluster, folder: &Path, numbers: impl IntoIterator<Item = (u64, u64)>) {
    fs::create_dir_all(folder).unwrap();
    for (major, minor) in numbers {
        let path = folder.join(format!("{major}:{minor}"));
        mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }
    let each = r#"case $( (true <$device) 2>&1) in *"not permitted"*) ;; "" | *"No such device"*) echo $device ;; *) echo "?" ;; esac"#;
    write_program(cluster, "probe", &format!("cd {folder:?}; echo $(for device in *; do\n{each}\ndone)"));
}
