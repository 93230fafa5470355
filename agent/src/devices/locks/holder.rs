//! Who holds a lock, and how its processes are recognised.

use std::fs;

use nix::unistd::Pid;

use crate::os::processes::ProcessMark;
use crate::reconciler::LockOwner;

/// The attempt that holds a lock.
#[derive(Clone, Copy, Debug)]
pub struct LockHolder {
    pub mark: ProcessMark,
    pub owner: LockOwner,
}

impl LockHolder {
    pub fn cgroup_name(self) -> String {
        format!("berth-{}-{:x}", self.owner.allocation, self.mark.0)
    }

    /// Whether a process is this attempt's. A login is in the cgroup, but does not have the mark.
    pub fn owns(self, pid: Pid) -> bool {
        let cgroups = || fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        ProcessMark::of(pid) == Some(self.mark) || cgroups().contains(&self.cgroup_name())
    }
}
