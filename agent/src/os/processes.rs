//! Finding and ending a job's processes, in ways that need no cgroup.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::files;

/// Tells an attempt's processes from all others, even when their supervisor is gone.
///
/// It is carried as the soft limit on file locks, which Linux does not enforce. Unlike a session id or a variable,
/// that survives `setsid` and `env -i`, and unlike a process id it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessMark(pub u64);

impl ProcessMark {
    pub fn generate() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().1 >> 1)
    }

    /// Marks this process and all that it starts. Safe between `fork` and `exec`.
    pub fn apply(self) -> nix::Result<()> {
        setrlimit(Resource::RLIMIT_LOCKS, self.0, getrlimit(Resource::RLIMIT_LOCKS)?.1)
    }

    pub fn of(pid: Pid) -> Option<Self> {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        values.split_whitespace().next()?.parse().ok().map(Self)
    }
}

/// The parent of each living process.
fn parents() -> io::Result<BTreeMap<Pid, Pid>> {
    let mut parents = BTreeMap::new();
    for entry in fs::read_dir("/proc")? {
        let path = entry?.path();
        let Some(pid) = files::number_in_name(&path, "") else { continue };
        match fs::read(path.join("stat")) {
            Ok(stat) => parents.extend(living_parent(&stat).map(|parent| (Pid::from_raw(pid), parent))),
            // A shortage of descriptors or memory must not be mistaken for a process that has ended.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                return Err(error);
            }
            Err(_) => {}
        }
    }
    Ok(parents)
}

/// Reads a process's parent from its `/proc/PID/stat`. `None` if the process is dead.
fn living_parent(stat: &[u8]) -> Option<Pid> {
    // The fields follow the command's name, which may itself hold brackets and any bytes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    let (state, parent, threads) = (*fields.first()?, fields.get(1)?, *fields.get(17)?);
    // A process whose first thread has exited shows as a zombie while its others run.
    let dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    parent.parse().ok().filter(|_| !dead).map(Pid::from_raw)
}

/// Adds all descendants of `found`, parents before children. It leaves out `spared` and their descendants.
fn with_descendants(mut found: Vec<Pid>, parents: &BTreeMap<Pid, Pid>, spared: &[Pid]) -> Vec<Pid> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (&pid, &parent) in parents.iter().filter(|(pid, _)| !spared.contains(pid)) {
        children.entry(parent).or_default().push(pid);
    }
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn descendants(ancestor: Pid, spared: &[Pid]) -> io::Result<Vec<Pid>> {
    Ok(with_descendants(vec![ancestor], &parents()?, spared).split_off(1))
}

/// The processes that have one of the marks, and their descendants. Parents come first, so that if they are killed in
/// this order, a supervisor never records that its tasks died by themselves.
pub fn with_marks(marks: &[ProcessMark]) -> io::Result<Vec<Pid>> {
    let parents = parents()?;
    let has_mark = |pid: &Pid| ProcessMark::of(*pid).is_some_and(|mark| marks.contains(&mark));
    let marked: BTreeSet<_> = parents.keys().copied().filter(has_mark).collect();
    let topmost = marked.iter().copied().filter(|pid| !marked.contains(&parents[pid]));
    Ok(with_descendants(topmost.collect(), &parents, &[]))
}

pub fn signal(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        // A process may have just ended. One that survives is found again by the caller's next search.
        let _ = kill(pid, signal);
    }
}

pub struct Reaped {
    pub children: Vec<(Pid, ExitStatus)>,
    /// This process has no child. For a subreaper, that means that it has no descendant at all.
    pub none_left: bool,
}

/// Collects the status of each child that has ended, without waiting.
pub fn reap() -> Reaped {
    let mut children = Vec::new();
    loop {
        let mut status = 0;
        // SAFETY: `status` is a valid place to write. nix's wrapper would lose a death by a real-time signal.
        match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) }) {
            Ok(pid @ 1..) => children.push((Pid::from_raw(pid), ExitStatus::from_raw(status))),
            other => return Reaped { children, none_left: other == Err(Errno::ECHILD) },
        }
    }
}
