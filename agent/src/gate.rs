//! The gate asks the machine, not the agent's memory, whether a GPU is free.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use berth_ledger::GpuUuid;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::discovery::{Driver, optional};
use crate::keeper::GpuFaults;
use crate::processes::{self, Mark};

/// Display servers and NVIDIA's own daemons, by the first 15 bytes of their names, which is all that Linux keeps.
const HARMLESS: [&str; 11] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "nv-fabricmanage",
    "nv-hostengine",
    "nvidia-cuda-mps",
    "nvidia-imex",
    "nvidia-persiste",
];

#[derive(Clone)]
pub struct Gate {
    locks: PathBuf,
    driver: Option<Driver>,
}

/// Held for as long as any process has it open. It names its last holder's processes, unless they left cleanly.
#[derive(Debug)]
pub struct GpuLock(pub File);

impl GpuLock {
    pub fn sign(&self, mark: Mark) -> io::Result<()> {
        self.0.write_all_at(&mark.0.to_le_bytes(), 0)
    }

    /// Spares the next holder a search for this one's processes.
    pub fn leave_clean(self) {
        let _ = self.0.set_len(0);
    }

    fn signature(&self) -> Option<Mark> {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).ok().map(|()| Mark(u64::from_le_bytes(bytes)))
    }
}

impl Gate {
    pub fn real(locks: PathBuf, driver: Driver) -> Self {
        Self { locks, driver: Some(driver) }
    }

    pub fn simulated(locks: PathBuf) -> Self {
        Self { locks, driver: None }
    }

    /// Locks all of the GPUs or none. Blocks until the driver's deadline at most.
    pub fn claim(&self, gpus: &[String]) -> Result<Vec<GpuLock>, GpuFaults> {
        let (mut locks, mut faults) = (Vec::new(), GpuFaults::new());
        for gpu in gpus {
            match self.lock(gpu) {
                Ok(lock) => locks.push(lock),
                Err(reason) => drop(faults.insert(gpu.clone(), reason)),
            }
        }
        if let Some(driver) = self.driver.as_ref().filter(|_| faults.is_empty()) {
            let asked = gpus.to_vec();
            faults = driver
                .ask(move |nvml| {
                    Ok(asked.into_iter().filter_map(|gpu| Some((gpu.clone(), occupied(nvml, &gpu)?))).collect())
                })
                .unwrap_or_else(|error| gpus.iter().map(|gpu| (gpu.clone(), error.to_string())).collect());
        }
        if faults.is_empty() { Ok(locks) } else { Err(faults) }
    }

    fn lock(&self, gpu: &str) -> Result<GpuLock, String> {
        let uuid = gpu.parse::<GpuUuid>().map_err(|error| error.to_string())?;
        let path = self.locks.join(format!("{uuid}.lock"));
        let failed = |error: io::Error| format!("cannot lock {}: {error}", path.display());
        let lock = GpuLock(self.open(&path).map_err(failed)?);
        lock.0.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => format!("another job holds its lock, {}", path.display()),
            TryLockError::Error(error) => failed(error),
        })?;
        if let Some(mark) = lock.signature()
            && let Some(pid) = processes::marked(&[mark]).map_err(failed)?.first()
        {
            return Err(format!("process {pid} of its last holder is still alive"));
        }
        Ok(lock)
    }

    /// Agents of all users share the folder, as they share the GPUs. So no name in it is trusted.
    fn open(&self, path: &std::path::Path) -> io::Result<File> {
        if !self.locks.exists() {
            fs::create_dir_all(&self.locks)?;
            fs::set_permissions(&self.locks, Permissions::from_mode(0o1777))?;
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(O_NOFOLLOW | O_NONBLOCK);
        let file = match options.clone().create_new(true).open(path) {
            Ok(new) => new.set_permissions(Permissions::from_mode(0o666)).map(|()| new)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(path)?,
            Err(error) => return Err(error),
        };
        let found = file.metadata()?;
        if found.is_file() && found.nlink() == 1 { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
    }
}

/// Why the GPU is not proven empty.
fn occupied(nvml: &Nvml, gpu: &str) -> Option<String> {
    let list = || -> Result<_, NvmlError> {
        let device = nvml.device_by_uuid(gpu)?;
        let mut all = device.running_compute_processes()?;
        all.extend(optional(device.running_graphics_processes())?.unwrap_or_default());
        all.extend(optional(device.mps_running_compute_processes())?.unwrap_or_default());
        Ok(all)
    };
    match list() {
        Ok(all) => all.iter().find_map(|process| occupant(process.pid)),
        Err(error) => Some(format!("NVML cannot list its processes: {error}")),
    }
}

fn occupant(pid: u32) -> Option<String> {
    match fs::read_to_string(format!("/proc/{pid}/comm")) {
        Ok(name) if HARMLESS.contains(&name.trim_end()) => None,
        Ok(name) => Some(format!("process {pid} ({:?}) is using it", name.trim_end())),
        Err(_) => Some(format!("process {pid} is using it")),
    }
}
