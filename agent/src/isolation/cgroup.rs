//! One job's cgroup once it exists: it has a folder in each hierarchy that is used. `create_cgroup` makes those.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use nix::unistd::Pid;
use prost::Message;

use crate::Error;
use crate::os::{files, processes};

/// With no branches, as on a simulated node, it confines nothing and is always empty.
#[derive(Clone, PartialEq, Message)]
pub struct Cgroup {
    #[prost(message, repeated, tag = "1")]
    pub branches: Vec<CgroupFolder>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CgroupFolder {
    #[prost(string, tag = "1")]
    pub folder: String,
    /// It is in cgroup v2.
    #[prost(bool, tag = "2")]
    pub unified: bool,
}

impl CgroupFolder {
    /// The folder that its processes join. In v2 that is a child, because a cgroup that passes controllers on cannot
    /// hold processes.
    pub fn leaf(&self) -> PathBuf {
        if self.unified { self.file("tasks") } else { self.folder.clone().into() }
    }

    fn file(&self, name: &str) -> PathBuf {
        Path::new(&self.folder).join(name)
    }
}

/// A cgroup's `cgroup.procs` files. They are opened before a `fork`, so that the child can enter with plain writes.
pub struct CgroupEntry(Vec<File>);

impl CgroupEntry {
    /// Moves this process into the cgroup. Safe between `fork` and `exec`.
    pub fn enter(&self) -> io::Result<()> {
        self.0.iter().try_for_each(|mut procs_file| procs_file.write_all(b"0"))
    }
}

impl Cgroup {
    pub fn open_entry(&self) -> Result<CgroupEntry, Error> {
        let open = |path: PathBuf| OpenOptions::new().write(true).open(&path).map_err(Error::file("open", &path));
        self.branches
            .iter()
            .map(|branch| open(branch.leaf().join("cgroup.procs")))
            .collect::<Result<_, _>>()
            .map(CgroupEntry)
    }

    pub fn add_process(&self, pid: Pid) -> Result<(), Error> {
        self.branches.iter().try_for_each(|branch| write(&branch.leaf().join("cgroup.procs"), pid))
    }

    pub fn processes(&self) -> Vec<Pid> {
        let lists =
            self.folders().into_iter().filter_map(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok());
        let pids = lists.flat_map(|list| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>());
        // A process of another PID namespace is listed as 0, which `kill` would take for this process's group.
        BTreeSet::from_iter(pids.filter(|&pid| pid > 0)).into_iter().map(Pid::from_raw).collect()
    }

    /// Kills all that is in it. True once it is gone, which the kernel allows only when it is empty.
    pub fn destroy(&self) -> bool {
        if self.remove() {
            return true;
        }
        for branch in self.branches.iter().filter(|branch| branch.unified) {
            // Linux has this file from 5.14 on. Unlike the signals below, it cannot be escaped by a process that keeps
            // forking.
            let _ = write(&branch.file("cgroup.kill"), 1);
        }
        processes::signal(&self.processes(), SIGKILL);
        false
    }

    /// Removes each of its folders that is empty. True if none is left.
    pub fn remove(&self) -> bool {
        let mut is_gone = true;
        for folder in self.folders().iter().rev() {
            is_gone &= files::if_present(fs::remove_dir(folder)).is_ok();
        }
        is_gone
    }

    /// Its folders, and any that a container runtime has made inside them, with parents first.
    fn folders(&self) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = self.branches.iter().map(|branch| branch.folder.clone().into()).collect();
        let mut next = 0;
        while let Some(folder) = folders.get(next) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
            next += 1;
        }
        folders
    }

    pub fn peak_memory_mib(&self) -> Option<u64> {
        self.read_number("memory.peak")
            .or_else(|| self.read_number("memory.max_usage_in_bytes"))
            .map(|bytes| bytes.div_ceil(1 << 20))
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let v1 = || self.read_number("cpuacct.usage").map(Duration::from_nanos);
        self.read_keyed_number("cpu.stat", "usage_usec").map(Duration::from_micros).or_else(v1)
    }

    /// How many of its processes the kernel has killed because it ran out of memory.
    pub fn memory_kills(&self) -> u64 {
        self.read_keyed_number("memory.events", "oom_kill")
            .or_else(|| self.read_keyed_number("memory.oom_control", "oom_kill"))
            .unwrap_or(0)
    }

    pub fn process_limit(&self) -> Option<u64> {
        self.read_number("pids.max")
    }

    /// Returns the limit if it has been reached. The kernel refuses a fork past the limit, but not a process that is
    /// moved in, so callers must check.
    pub fn reached_process_limit(&self) -> Option<u64> {
        self.process_limit().filter(|&limit| self.read_number("pids.current") >= Some(limit))
    }

    fn read_number(&self, file: &str) -> Option<u64> {
        self.branches.iter().find_map(|branch| files::read_number(&branch.file(file)))
    }

    fn read_keyed_number(&self, file: &str, key: &str) -> Option<u64> {
        self.branches
            .iter()
            .find_map(|branch| files::number_after_key(&fs::read_to_string(branch.file(file)).ok()?, key))
    }
}

pub fn write(path: &Path, value: impl ToString) -> Result<(), Error> {
    let file = OpenOptions::new().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.to_string().as_bytes())).map_err(Error::file("write", path))
}
