//! The gate, which a job must pass before it gets its GPUs. It locks them, and checks that they are healthy and empty.
//!
//! It asks the machine and not the agent's memory, so it also holds against another agent or a wrong ledger.

use std::path::PathBuf;
use std::sync::Arc;

use super::discovery::Device;
use super::health::{GpuHealth, occupants};
use super::locks::{GpuLock, GpuLocks, LockError};
use crate::isolation::Isolation;
use crate::reconciler::{GpuFaults, LockOwner};

#[derive(Clone)]
pub struct Gate {
    pub locks: GpuLocks,
    /// `None` on a simulated node.
    pub gpus: Option<Arc<GpuHealth>>,
    pub isolation: Isolation,
}

impl Gate {
    pub fn real(lock_folder: PathBuf, gpus: Arc<GpuHealth>, isolation: Isolation) -> Self {
        Self { locks: GpuLocks::new(lock_folder, isolation.clone()), gpus: Some(gpus), isolation }
    }

    pub fn simulated(lock_folder: PathBuf) -> Self {
        Self { locks: GpuLocks::new(lock_folder, Isolation::default()), gpus: None, isolation: Isolation::default() }
    }

    /// Locks all of the GPUs or none. Blocks for the driver's timeout at most.
    pub fn lock(&self, uuids: &[String], owner: LockOwner) -> Result<Vec<GpuLock>, GpuFaults> {
        let scan = self.gpus.as_ref().map(|gpus| gpus.last_scan());
        let mut devices = Vec::new();
        let mut lock = |uuid: &str| {
            let Some(scan) = &scan else { return self.locks.lock(uuid, None, owner) };
            let device = scan.device(uuid).ok_or(LockError::NotListed)?;
            devices.push(device);
            self.locks.lock(uuid, device.gpu.parent.as_ref(), owner)
        };
        let (mut locks, mut faults) = (Vec::new(), GpuFaults::new());
        for uuid in uuids {
            match lock(uuid) {
                Ok(held) => locks.extend(held),
                Err(error) => _ = faults.insert(uuid.clone(), error.to_string()),
            }
        }
        if let Some(gpus) = &self.gpus
            && faults.is_empty()
        {
            faults = self.check_healthy_and_empty(gpus, &devices, owner);
        }
        if faults.is_empty() { Ok(locks) } else { Err(faults) }
    }

    /// The processes of a holder with which `owner` may share a GPU do not count against it.
    fn check_healthy_and_empty(&self, gpus: &GpuHealth, devices: &[&Device], owner: LockOwner) -> GpuFaults {
        let mut faults = GpuFaults::new();
        for (device, reading) in devices.iter().zip(gpus.read(devices, gpus.driver.timeout)) {
            let mut partners = self.locks.holders(&device.gpu.uuid);
            partners.retain(|holder| holder.owner.shares_with(owner));
            let reason = match &reading.fault {
                Some(fault) => Some(fault.reason.clone()),
                None => occupants::unexpected_occupants(device, &reading, &partners, &gpus.rules)
                    .first()
                    .map(|occupant| occupant.reason()),
            };
            faults.extend(reason.map(|reason| (device.gpu.uuid.to_string(), reason)));
        }
        faults
    }
}
