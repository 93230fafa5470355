//! Finds which hierarchy enforces each control on this host, and makes a job's cgroup in those.

use std::io;
use std::path::Path;

use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::cgroup::Cgroup;
use super::controls::{CgroupLimits, Control};
use super::create_cgroup::{MAX_PROCESSES, ParentCgroup};
use super::device_filter;
use super::mounts::{self, Hierarchy};
use crate::Error;
use crate::os::files;
use crate::os::processes::ProcessMark;

/// Jobs share a third of the host's process limit. A reservation and the jobs inside it hold the same cores, so
/// together they can have two thirds, and supervisors need some more.
const PROCESS_DIVISOR: u64 = 3;

/// The controls that were seen to work, and the folder under which each does.
#[derive(Clone, Debug, Default)]
pub struct Isolation(Vec<ParentCgroup>);

impl Isolation {
    /// Tests each control with a trial cgroup, in cgroup v2 first. `cgroup` is the one in v2 under which jobs go, by
    /// default the root. `cpu` is any CPU that this process may use.
    pub fn detect(wanted: &[Control], cgroup: Option<&Path>, cpu: u32) -> Self {
        Self::detect_in(mounts::hierarchies(cgroup), wanted, cpu)
    }

    pub(super) fn detect_in(hierarchies: Vec<Hierarchy>, wanted: &[Control], cpu: u32) -> Self {
        let (mut missing, mut parents) = (wanted.to_vec(), Vec::<ParentCgroup>::new());
        let trial = CgroupLimits {
            cpus: vec![cpu],
            memory_mib: 64,
            cores: 1,
            device_rules: device_filter::device_rules(&[], &[], Path::new("/")),
        };
        for Hierarchy { folder, v1_controllers } in hierarchies {
            let unified = v1_controllers.is_none();
            // All v2 mounts show one hierarchy, in which a process can be in only one cgroup.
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

    /// Sets how many processes a job may have for each core. The default keeps all jobs together below the limit of the
    /// host, and of any cgroup above theirs.
    pub fn limit_processes(&mut self, per_core: Option<u32>, cores: usize) {
        for parent in &mut self.0 {
            let kernel = ["pid_max", "threads-max"].map(|name| Path::new("/proc/sys/kernel").join(name));
            let limits = parent.folder.ancestors().map(|folder| folder.join("pids.max")).chain(kernel);
            let host = limits.filter_map(|path| files::read_number(&path)).fold(MAX_PROCESSES, u64::min);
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

    /// The names of all cgroups under the parents.
    pub fn names(&self) -> Vec<String> {
        let folders = self.0.iter().flat_map(|parent| files::entries(&parent.folder).unwrap_or_default());
        folders.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Makes a job's cgroup in each hierarchy. After an error, no part of it is left.
    pub fn create(&self, name: &str, limits: &CgroupLimits) -> Result<Cgroup, Error> {
        let cgroup = self.cgroup(name);
        let made = self.0.iter().try_for_each(|parent| parent.create(name, limits));
        made.inspect_err(|_| _ = cgroup.remove()).map(|()| cgroup)
    }
}

/// Proves that a process can enter the cgroup, which takes other rights than making it.
fn enter_with_a_child(cgroup: &Cgroup) -> Result<(), Error> {
    let entry = cgroup.open_entry()?;
    // SAFETY: the child makes only system calls, and never returns.
    let status = match unsafe { fork() }.map_err(Error::system("start a process"))? {
        // SAFETY: as above.
        ForkResult::Child => unsafe { libc::_exit(entry.enter().err().and_then(|it| it.raw_os_error()).unwrap_or(0)) },
        ForkResult::Parent { child } => waitpid(child, None).map_err(Error::system("wait for a process"))?,
    };
    match status {
        WaitStatus::Exited(_, 0) => Ok(()),
        WaitStatus::Exited(_, code) => Err(Error::system("enter a cgroup")(io::Error::from_raw_os_error(code))),
        other => Err(Error::CgroupProbeDied(other)),
    }
}
