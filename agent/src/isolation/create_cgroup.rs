//! Creates a job's cgroup under the parent cgroup of one hierarchy, and sets each control there, in cgroup v1 and v2.

use std::fs;
use std::path::{Path, PathBuf};

use berth_proto::convert::to_strings;

use super::cgroup::{CgroupFolder, write};
use super::controls::{CgroupLimits, Control};
use super::device_filter;
use crate::Error;

/// The highest value that `pids.max` accepts.
pub const MAX_PROCESSES: u64 = 1 << 22;

#[derive(Clone, Debug)]
pub struct ParentCgroup {
    pub(super) folder: PathBuf,
    pub(super) unified: bool,
    pub(super) controls: Vec<Control>,
    pub(super) processes_per_core: u64,
}

impl ParentCgroup {
    pub(super) fn new(folder: PathBuf, unified: bool, controls: Vec<Control>) -> Self {
        Self { folder, unified, controls, processes_per_core: MAX_PROCESSES }
    }

    pub(super) fn branch(&self, name: &str) -> CgroupFolder {
        CgroupFolder { folder: self.folder.join(name).display().to_string(), unified: self.unified }
    }

    pub(super) fn create(&self, name: &str, limits: &CgroupLimits) -> Result<(), Error> {
        let folder = self.folder.join(name);
        fs::create_dir_all(self.branch(name).leaf()).map_err(Error::file("make the cgroup", &folder))?;
        for control in &self.controls {
            match control {
                Control::Devices if self.unified => device_filter::attach_filter(&folder, &limits.device_rules)?,
                Control::Devices => device_filter::deny_by_number(&folder, &limits.device_rules)?,
                Control::Memory => self.limit_memory(&folder, limits.memory_mib)?,
                Control::Cpus => self.limit_cpus(&folder, &limits.cpus)?,
                Control::Processes => self.limit_processes(&folder, limits.cores.max(1))?,
                Control::CpuWeight => self.set_cpu_weight(&folder, limits.cores.max(1))?,
                Control::Accounting => {}
            }
        }
        Ok(())
    }

    /// Enables a v2 controller for the job's cgroup and for its children. Because of the latter, the kernel lets
    /// nobody, not even systemd, turn it off from above.
    fn enable(&self, folder: &Path, controller: &str) -> Result<(), Error> {
        let pass_on = |folder: &Path| write(&folder.join("cgroup.subtree_control"), format!("+{controller}"));
        pass_on(folder).or_else(|_| pass_on(&self.folder).and_then(|()| pass_on(folder)))
    }

    fn limit_memory(&self, folder: &Path, mib: u64) -> Result<(), Error> {
        let bytes = mib << 20;
        let (limit, against_swap) = if self.unified {
            self.enable(folder, "memory")?;
            ("memory.max", vec![("memory.swap.max", 0)])
        } else {
            ("memory.limit_in_bytes", vec![("memory.memsw.limit_in_bytes", bytes), ("memory.swappiness", 0)])
        };
        // A kernel that does not count swap lacks these files.
        let against_swap = against_swap.into_iter().filter(|(file, _)| folder.join(file).exists());
        let mut settings = [(limit, bytes)].into_iter().chain(against_swap).filter(|_| mib > 0);
        settings.try_for_each(|(file, value)| write(&folder.join(file), value))
    }

    fn limit_processes(&self, folder: &Path, cores: u64) -> Result<(), Error> {
        if self.unified {
            self.enable(folder, "pids")?;
        }
        write(&folder.join("pids.max"), (self.processes_per_core * cores).clamp(1, MAX_PROCESSES))
    }

    /// Each core gets the weight of one ordinary process, up to the highest weight that the kernel accepts.
    fn set_cpu_weight(&self, folder: &Path, cores: u64) -> Result<(), Error> {
        if self.unified {
            self.enable(folder, "cpu")?;
            write(&folder.join("cpu.weight"), 100 * cores.min(100))
        } else {
            write(&folder.join("cpu.shares"), 1024 * cores.min(256))
        }
    }

    fn limit_cpus(&self, folder: &Path, cpus: &[u32]) -> Result<(), Error> {
        if self.unified {
            self.enable(folder, "cpuset")?;
        } else {
            let path = self.folder.join("cpuset.mems");
            write(&folder.join("cpuset.mems"), fs::read_to_string(&path).map_err(Error::file("read", &path))?)?;
        }
        write(&folder.join("cpuset.cpus"), to_strings(cpus).join(","))
    }
}
