//! Finds the cgroups that an agent has made.

use std::fs;
use std::path::PathBuf;

use crate::harness::eventually;

pub fn cgroup_mounts() -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    mounts
        .lines()
        .filter(|line| line.split(' ').nth(2).unwrap().starts_with("cgroup"))
        .map(|line| line.split(' ').nth(1).unwrap().into())
        .collect()
}

pub fn cgroups_of_process(pid: &str) -> Vec<PathBuf> {
    cgroups_of(&fs::read_to_string(format!("/proc/{}/cgroup", pid.trim())).unwrap())
}

/// The folders of the cgroups that Berth made, among those that a `/proc/PID/cgroup` file lists.
pub fn cgroups_of(listed: &str) -> Vec<PathBuf> {
    let mounts = cgroup_mounts();
    let paths = listed.lines().filter(|line| line.contains("/berth-")).map(|line| line.split_once(":/").unwrap().1);
    let folders = paths.flat_map(|path| mounts.iter().map(move |mount| mount.join(path.trim_end_matches("/tasks"))));
    let folders: Vec<_> = folders.filter(|folder| folder.exists()).collect();
    assert!(!folders.is_empty(), "{listed}");
    folders
}

pub fn remove_guest(folders: &[PathBuf]) {
    for folder in folders {
        for folder in [folder.join("tasks"), folder.clone()] {
            eventually("the guest's cgroup is gone", || fs::remove_dir(&folder).is_ok() || !folder.is_dir());
        }
    }
}
