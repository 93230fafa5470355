//! The gate asks the machine, not the agent's memory, whether a GPU is free.
//!
//! A GPU has two locks: one for a job inside a reservation, and one for anyone else. Whoever takes one looks at the
//! other, which must be free or held by the other half of such a pair.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_ledger::GpuUuid;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::Pid;

use super::discovery::Device;
use super::health::{GpuHealth, occupants};
use super::locks::folder::{self, is_ours};
use super::locks::lock_file::signature;
use super::locks::{GpuLock, LockHolder};
use crate::isolation::Isolation;
use crate::os::{files, processes};
use crate::reconciler::{GpuFaults, LockOwner};

#[derive(Clone)]
pub struct Gate {
    locks: PathBuf,
    /// `None` on a simulated node.
    pub gpus: Option<Arc<GpuHealth>>,
    pub isolation: Isolation,
}

impl Gate {
    pub fn real(locks: PathBuf, gpus: Arc<GpuHealth>, confinement: Isolation) -> Self {
        Self { locks, gpus: Some(gpus), isolation: confinement }
    }

    pub fn simulated(locks: PathBuf) -> Self {
        Self { locks, gpus: None, isolation: Isolation::default() }
    }

    /// Locks all of the GPUs or none. Blocks until the driver's deadline at most.
    pub fn claim(&self, uuids: &[String], standing: LockOwner) -> Result<Vec<GpuLock>, GpuFaults> {
        let survey = self.gpus.as_ref().map(|gpus| gpus.last_scan());
        let (mut locks, mut devices, mut faults) = (Vec::new(), Vec::new(), GpuFaults::new());
        for uuid in uuids {
            let device = survey.as_ref().map(|survey| survey.device(uuid).ok_or("this node does not list it".into()));
            let lock = |device: Option<_>| {
                devices.extend(device);
                self.lock(uuid, device, standing)
            };
            match device.transpose().and_then(lock) {
                Ok(held) => locks.extend(held),
                Err(reason) => drop(faults.insert(uuid.clone(), reason)),
            }
        }
        if let Some(gpus) = self.gpus.as_ref().filter(|_| faults.is_empty()) {
            for (device, reading) in devices.iter().zip(gpus.read(&devices, gpus.driver.timeout)) {
                let mut partners = self.holders(&device.gpu.uuid);
                partners.retain(|holder| holder.owner.shares_with(standing));
                let occupied = || {
                    Some(occupants::unexpected_occupants(device, &reading, &partners, &gpus.rules).first()?.reason())
                };
                let reason = reading.fault.clone().map(|ailment| ailment.reason).or_else(occupied);
                faults.extend(reason.map(|reason| (device.gpu.uuid.to_string(), reason)));
            }
        }
        if faults.is_empty() { Ok(locks) } else { Err(faults) }
    }

    /// Whoever has signed one of the GPU's locks, on any agent of this host, and has not left.
    pub fn holders(&self, gpu: &GpuUuid) -> Vec<LockHolder> {
        [false, true].into_iter().filter_map(|inside| signature(&self.path(gpu, inside))).collect()
    }

    fn path(&self, gpu: &GpuUuid, inside: bool) -> PathBuf {
        self.locks.join(if inside { format!("{gpu}.inner") } else { format!("{gpu}.lock") })
    }

    /// A part of a GPU also takes a share of the whole one's lock.
    fn lock(&self, gpu: &str, device: Option<&Device>, standing: LockOwner) -> Result<Vec<GpuLock>, String> {
        let (gpu, inside) = (gpu.parse::<GpuUuid>().map_err(|error| error.to_string())?, standing.within != 0);
        let (own, other) = (self.take_unused(&self.path(&gpu, inside))?, self.path(&gpu, !inside));
        if other.exists() && signature(&other).is_none_or(|holder| !holder.owner.shares_with(standing)) {
            self.take_unused(&other)?.release_clean();
        }
        let parent = device.and_then(|device| device.gpu.parent.as_ref());
        let shared = parent.map(|parent| self.take(&self.path(parent, false), File::try_lock_shared)).transpose()?;
        Ok([own].into_iter().chain(shared).collect())
    }

    fn take_unused(&self, path: &Path) -> Result<GpuLock, String> {
        let lock = self.take(path, File::try_lock)?;
        if let Some(last) = lock.signature() {
            let marked = processes::marked(&[last.mark]).map_err(|error| format!("cannot list processes: {error}"))?;
            if let Some(pid) = marked.first().or(self.isolation.cgroup(&last.cgroup_name()).processes().first()) {
                return Err(format!("process {pid} of its last holder is still alive"));
            }
        }
        Ok(lock)
    }

    fn take(&self, path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Result<GpuLock, String> {
        let failed = |error: io::Error| format!("cannot lock {}: {error}", path.display());
        let file = self.open(path).map_err(failed)?;
        match lock(&file) {
            Ok(()) => Ok(GpuLock(file)),
            Err(TryLockError::WouldBlock) => Err(format!("another job holds its lock, {}", path.display())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// A signature that outlived its holder, who was killed, would hide leaked memory from the monitor.
    pub fn clear_holder(&self, gpu: &str, gone: LockHolder) {
        let path = gpu.parse().ok().map(|gpu| self.path(&gpu, gone.owner.within != 0));
        let lock = path.and_then(|path| self.take(&path, File::try_lock).ok());
        lock.filter(|lock| lock.signature().is_some_and(|it| it.mark == gone.mark))
            .into_iter()
            .for_each(GpuLock::release_clean);
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        folder::secure(&self.locks)?;
        let exposed = files::if_present(fs::symlink_metadata(path))?.filter(|found| !folder::is_private(found));
        // A change of mode would leave another user their descriptor.
        if exposed.is_some_and(|found| !(is_ours(&found) && has_living_supervisor(path))) {
            files::remove_all(path)?;
        }
        files::private().custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)
    }
}

/// A job that an earlier release started keeps its lock file until it ends.
fn has_living_supervisor(lock: &Path) -> bool {
    let is_ours = |pid: &Pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|found| is_ours(&found));
    signature(lock).is_some_and(|holder| processes::marked(&[holder.mark]).is_ok_and(|all| all.iter().any(is_ours)))
}
