//! Taking a GPU's locks.
//!
//! A GPU has two locks: the inner one for a job inside a reservation, and the outer one for anyone else. Whoever
//! takes one checks the other, which must be free unless a reservation and a job inside it are sharing the GPU.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use berth_ledger::{GpuUuid, InvalidName};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::Pid;

use super::folder;
use super::holder::LockHolder;
use super::lock_file::{GpuLock, read_holder_at};
use crate::isolation::Isolation;
use crate::os::{files, processes};
use crate::reconciler::LockOwner;

/// Why a GPU cannot be locked.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("this node does not list it")]
    NotListed,
    #[error(transparent)]
    InvalidUuid(#[from] InvalidName),
    #[error("another job holds its lock, {}", .0.display())]
    Held(PathBuf),
    #[error("process {0} of its last holder is still alive")]
    LastHolderAlive(Pid),
    #[error("cannot list processes: {0}")]
    ListProcesses(io::Error),
    #[error("cannot lock {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

/// The locks of all GPUs, in one folder.
#[derive(Clone)]
pub struct GpuLocks {
    folder: PathBuf,
    /// Where to look for the cgroup of a lock's last holder.
    isolation: Isolation,
}

#[derive(Clone, Copy)]
enum Level {
    Outer,
    Inner,
}

impl Level {
    fn of(owner: LockOwner) -> Self {
        if owner.within == 0 { Self::Outer } else { Self::Inner }
    }

    fn other(self) -> Self {
        match self {
            Self::Outer => Self::Inner,
            Self::Inner => Self::Outer,
        }
    }
}

impl GpuLocks {
    pub fn new(folder: PathBuf, isolation: Isolation) -> Self {
        Self { folder, isolation }
    }

    /// A MIG instance or a partition also takes a shared lock on its `parent`, which keeps others off the whole GPU.
    pub fn lock(&self, gpu: &str, parent: Option<&GpuUuid>, owner: LockOwner) -> Result<Vec<GpuLock>, LockError> {
        let gpu: GpuUuid = gpu.parse()?;
        let level = Level::of(owner);
        let mut locks = vec![self.take_unused(&self.path(&gpu, level))?];

        let other = self.path(&gpu, level.other());
        let is_shared_with_us = || read_holder_at(&other).is_some_and(|holder| holder.owner.shares_with(owner));
        if other.exists() && !is_shared_with_us() {
            self.take_unused(&other)?.release_clean();
        }
        if let Some(parent) = parent {
            locks.push(self.take(&self.path(parent, Level::Outer), File::try_lock_shared)?);
        }
        Ok(locks)
    }

    /// The holders that the GPU's lock files name, whichever agent of this host started them.
    pub fn holders(&self, gpu: &GpuUuid) -> Vec<LockHolder> {
        [Level::Outer, Level::Inner].into_iter().filter_map(|level| read_holder_at(&self.path(gpu, level))).collect()
    }

    /// Removes the name of a holder that was killed. If it stayed, the monitor would take leaked memory for its own.
    pub fn clear_holder(&self, gpu: &str, gone: LockHolder) {
        if let Ok(gpu) = gpu.parse()
            && let Ok(lock) = self.take(&self.path(&gpu, Level::of(gone.owner)), File::try_lock)
            && lock.read_holder().is_some_and(|holder| holder.mark == gone.mark)
        {
            lock.release_clean();
        }
    }

    fn path(&self, gpu: &GpuUuid, level: Level) -> PathBuf {
        self.folder.join(match level {
            Level::Outer => format!("{gpu}.lock"),
            Level::Inner => format!("{gpu}.inner"),
        })
    }

    /// A lock is freed when its supervisor dies, but the job's processes may live on, so this looks for them too.
    fn take_unused(&self, path: &Path) -> Result<GpuLock, LockError> {
        let lock = self.take(path, File::try_lock)?;
        if let Some(last) = lock.read_holder() {
            let marked = processes::with_marks(&[last.mark]).map_err(LockError::ListProcesses)?;
            let in_cgroup = self.isolation.cgroup(&last.cgroup_name()).processes();
            if let Some(&pid) = marked.first().or(in_cgroup.first()) {
                return Err(LockError::LastHolderAlive(pid));
            }
        }
        Ok(lock)
    }

    fn take(&self, path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<GpuLock, LockError> {
        let failed = |cause| LockError::File { path: path.into(), cause };
        let file = self.open(path).map_err(failed)?;
        match try_lock(&file) {
            Ok(()) => Ok(GpuLock(file)),
            Err(TryLockError::WouldBlock) => Err(LockError::Held(path.into())),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        folder::secure(&self.folder)?;
        // A file that others could open is replaced, because a change of mode would leave them their descriptors.
        if let Some(found) = files::if_present(fs::symlink_metadata(path))?
            && !folder::is_private(&found)
            && !(folder::is_ours(&found) && has_living_supervisor(path))
        {
            files::remove_all(path)?;
        }
        files::private_file().custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)
    }
}

/// A job that an earlier release started keeps its lock file until it ends, although that file is not private.
fn has_living_supervisor(lock: &Path) -> bool {
    let Some(holder) = read_holder_at(lock) else { return false };
    let runs_as_agent = |pid: &Pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|found| folder::is_ours(&found));
    processes::with_marks(&[holder.mark]).is_ok_and(|all| all.iter().any(runs_as_agent))
}
