//! Confinement by the kernel: which cgroup hierarchy enforces what on this host, and making a job's cgroup in them.

mod cgroup;
pub mod device_filter;
mod mounts;
pub mod user_limits;

use std::path::{Path, PathBuf};
use std::{fs, io};

use berth_proto::convert::to_strings;
use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

pub use cgroup::{Cgroup, CgroupEntry};
use cgroup::{CgroupFolder, write};
use device_filter::DeviceRule;
use mounts::Hierarchy;

use crate::Error;
use crate::os::files;
use crate::os::processes::ProcessMark;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Devices,
    Memory,
    Cpus,
    Processes,
    /// The scheduler weighs the job as a whole, so its threads, however many, cannot starve the agent.
    CpuWeight,
    /// Counting CPU time. On cgroup v2 it needs no controller, and brings `cgroup.kill` with it.
    Accounting,
}

impl Control {
    pub const ALL: [Self; 6] =
        [Self::Devices, Self::Memory, Self::Cpus, Self::Processes, Self::CpuWeight, Self::Accounting];

    fn v1_controller(self) -> &'static str {
        match self {
            Self::Devices => "devices",
            Self::Memory => "memory",
            Self::Cpus => "cpuset",
            Self::Processes => "pids",
            Self::CpuWeight => "cpu",
            Self::Accounting => "cpuacct",
        }
    }
}

#[derive(Default)]
pub struct CgroupLimits {
    /// The kernel's ids.
    pub cpus: Vec<u32>,
    /// 0 is no limit.
    pub memory_mib: u64,
    /// How many it holds, which sets its part of the host's processes and CPU time.
    pub cores: u64,
    pub device_rules: Vec<DeviceRule>,
}

/// Jobs divide this part of the host's processes. A reservation and the jobs inside it hold the same cores, so twice
/// as many can exist, and their supervisors' come on top.
const PROCESS_DIVISOR: u64 = 3;
/// The most that `pids.max` takes.
const MAX_PROCESSES: u64 = 1 << 22;

/// The controls that were seen to work, and the folder under which each does.
#[derive(Clone, Debug, Default)]
pub struct Isolation(Vec<ParentCgroup>);

#[derive(Clone, Debug)]
struct ParentCgroup {
    folder: PathBuf,
    unified: bool,
    controls: Vec<Control>,
    processes_per_core: u64,
}

impl Isolation {
    /// Tries each control out, on cgroup v2 first. `cgroup` is the one in v2 under which jobs go, by default the root.
    /// `cpu` is any that this process may use.
    pub fn detect(wanted: &[Control], cgroup: Option<&Path>, cpu: u32) -> Self {
        Self::detect_in(mounts::hierarchies(cgroup), wanted, cpu)
    }

    fn detect_in(hierarchies: Vec<Hierarchy>, wanted: &[Control], cpu: u32) -> Self {
        let (mut missing, mut parents) = (wanted.to_vec(), Vec::<ParentCgroup>::new());
        let trial = CgroupLimits {
            cpus: vec![cpu],
            memory_mib: 64,
            cores: 1,
            device_rules: device_filter::device_rules(&[], &[], Path::new("/")),
        };
        for Hierarchy { folder, v1_controllers } in hierarchies {
            let unified = v1_controllers.is_none();
            // A process has one place in a hierarchy.
            if unified && parents.iter().any(|parent| parent.unified) {
                continue;
            }
            let works = |control: &mut Control| {
                let is_offered =
                    v1_controllers.as_ref().is_none_or(|all| all.iter().any(|it| it == control.v1_controller()));
                let alone = Self(vec![ParentCgroup::new(folder.clone(), unified, vec![*control])]);
                let failed = |cause: &Error| tracing::debug!("{control:?} cannot be enforced there: {cause}");
                is_offered && alone.probe(&trial).inspect_err(failed).is_ok()
            };
            let controls: Vec<_> = missing.extract_if(.., works).collect();
            if !controls.is_empty() {
                parents.push(ParentCgroup::new(folder, unified, controls));
            }
        }
        Self(parents)
    }

    fn probe(&self, limits: &CgroupLimits) -> Result<(), Error> {
        let name = format!("berth-trial-{:x}", ProcessMark::generate().0);
        let tried = self.create(&name, limits).and_then(|cgroup| enter_with_a_child(&cgroup));
        self.cgroup(&name).remove();
        tried
    }

    /// By default, all jobs together cannot use up the processes of the host, or of a cgroup above theirs.
    pub fn limit_processes(&mut self, per_core: Option<u32>, cores: usize) {
        for parent in &mut self.0 {
            let kernel = ["pid_max", "threads-max"].map(|name| Path::new("/proc/sys/kernel").join(name));
            let limits = parent.folder.ancestors().map(|folder| folder.join("pids.max")).chain(kernel);
            let host = limits.filter_map(|path| files::number(&path)).fold(MAX_PROCESSES, u64::min);
            parent.processes_per_core = per_core.map_or(host / PROCESS_DIVISOR / cores.max(1) as u64, u64::from);
        }
    }

    pub fn enforces(&self, control: Control) -> bool {
        self.0.iter().any(|parent| parent.controls.contains(&control))
    }

    /// Where the cgroup of this name is, or would be.
    pub fn cgroup(&self, name: &str) -> Cgroup {
        Cgroup { branches: self.0.iter().map(|parent| parent.branch(name)).collect() }
    }

    /// The names of the cgroups that there are.
    pub fn names(&self) -> Vec<String> {
        let folders = self.0.iter().flat_map(|parent| files::entries(&parent.folder).unwrap_or_default());
        folders.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned())).collect()
    }

    /// After an error nothing is left.
    pub fn create(&self, name: &str, limits: &CgroupLimits) -> Result<Cgroup, Error> {
        let cgroup = self.cgroup(name);
        let made = self.0.iter().try_for_each(|parent| parent.create(name, limits));
        made.inspect_err(|_| _ = cgroup.remove()).map(|()| cgroup)
    }
}

impl ParentCgroup {
    fn new(folder: PathBuf, unified: bool, controls: Vec<Control>) -> Self {
        Self { folder, unified, controls, processes_per_core: MAX_PROCESSES }
    }

    fn branch(&self, name: &str) -> CgroupFolder {
        CgroupFolder { folder: self.folder.join(name).display().to_string(), unified: self.unified }
    }

    fn create(&self, name: &str, limits: &CgroupLimits) -> Result<(), Error> {
        let folder = self.folder.join(name);
        fs::create_dir_all(self.branch(name).leaf()).map_err(Error::at("make the cgroup", &folder))?;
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

    /// The job's cgroup passes it on too. The kernel then lets nobody, not even systemd, turn it off from above.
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
        // A kernel that does not count swap lacks its files.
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

    /// Each core weighs as much as one ordinary process, up to the most that the kernel takes.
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
            write(&folder.join("cpuset.mems"), fs::read_to_string(&path).map_err(Error::at("read", &path))?)?;
        }
        write(&folder.join("cpuset.cpus"), to_strings(cpus).join(","))
    }
}

/// Making a cgroup and moving a process into it take different rights.
fn enter_with_a_child(cgroup: &Cgroup) -> Result<(), Error> {
    let doors = cgroup.open_entry()?;
    // SAFETY: the child makes only system calls, and never returns.
    let status = match unsafe { fork() }.map_err(Error::system("start a process"))? {
        // SAFETY: as above.
        ForkResult::Child => unsafe { libc::_exit(doors.enter().err().and_then(|it| it.raw_os_error()).unwrap_or(0)) },
        ForkResult::Parent { child } => waitpid(child, None).map_err(Error::system("wait for a process"))?,
    };
    match status {
        WaitStatus::Exited(_, 0) => Ok(()),
        WaitStatus::Exited(_, code) => Err(Error::system("enter a cgroup")(io::Error::from_raw_os_error(code))),
        other => Err(Error::system("enter a cgroup")(format!("{other:?}"))),
    }
}

#[cfg(test)]
mod tests;
