//! Watches a real node's GPUs for changes, faults, and processes that belong to no job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::SIGKILL;
use nix::unistd::Pid;

use super::discovery::{GpuFault, GpuScan};
use super::gate::Gate;
use super::health::GpuHealth;
use super::health::occupants::{Occupant, unexpected_occupants};
use crate::os::processes::{self, ProcessMark};
use crate::reconciler::GpuFaults;

pub const INTERVAL: Duration = Duration::from_secs(2);
/// Links and device numbers can change while the fingerprint stays the same, so a full scan is also made at intervals.
const RESCAN_INTERVAL: Duration = Duration::from_secs(60);

pub struct GpuMonitor {
    gpus: Arc<GpuHealth>,
    gate: Gate,
    fingerprint: Vec<String>,
    scanned_at: Option<Instant>,
    /// What the last poll found, by GPU. `None` before the first poll.
    occupants: Option<BTreeMap<String, Vec<Occupant>>>,
}

impl GpuMonitor {
    pub fn new(gpus: Arc<GpuHealth>, gate: Gate) -> Self {
        Self { gpus, gate, fingerprint: Vec::new(), scanned_at: None, occupants: None }
    }

    /// Reads every GPU, after a new scan if one is due. Returns that scan.
    pub fn poll(&mut self) -> Option<Arc<GpuScan>> {
        let before = self.gpus.last_scan();
        let fingerprint = GpuScan::fingerprint(&self.gpus.driver, &self.gpus.target);
        let has_changed = fingerprint != self.fingerprint;
        self.fingerprint = fingerprint;
        let is_due = !before.faults.is_empty() || self.scanned_at.is_none_or(|then| then.elapsed() > RESCAN_INTERVAL);
        let new = (has_changed || is_due).then(|| self.gpus.rescan());
        if let Some(new) = &new {
            self.scanned_at = Some(Instant::now());
            log_changes(&before, new);
        }
        self.find_occupants(new.as_ref().unwrap_or(&before));
        new
    }

    /// A GPU counts as occupied only in two polls in a row, because what is seen once may be left by a job that has
    /// just ended.
    fn find_occupants(&mut self, scan: &GpuScan) {
        let devices = Vec::from_iter(&scan.devices);
        let (mut occupants, mut occupied) = (BTreeMap::new(), GpuFaults::new());
        for (device, reading) in devices.iter().zip(self.gpus.read(&devices, self.gpus.driver.timeout)) {
            let gpu = device.gpu.uuid.to_string();
            let holders = self.gate.locks.holders(&device.gpu.uuid);
            let mut found = unexpected_occupants(device, &reading, &holders, &self.gpus.rules);
            found.retain(|occupant| holders.is_empty() || occupant.is_foreign());
            let earlier = match &self.occupants {
                Some(occupants) => occupants.get(&gpu).map_or(&[][..], Vec::as_slice),
                // The first poll has none before it, so what it finds counts at once.
                None => &found,
            };
            if let Some(first) = found.first().filter(|_| !earlier.is_empty()) {
                occupied.insert(gpu.clone(), first.reason());
            }
            if self.gpus.rules.kill_strangers {
                for occupant in found.iter().filter(|occupant| earlier.contains(occupant)) {
                    kill_occupant(&gpu, occupant);
                }
            }
            occupants.insert(gpu, found);
        }
        self.occupants = Some(occupants);
        self.gpus.set_occupied(occupied);
    }
}

/// A job's process is never killed here, even on a GPU that is not its own.
fn kill_occupant(gpu: &str, occupant: &Occupant) {
    if let Occupant::Process(pid @ 2..=0x7fff_ffff) = *occupant
        && let pid = Pid::from_raw(pid as i32)
        && pid != Pid::this()
        && ProcessMark::of(pid).is_none()
    {
        tracing::warn!("killing a stranger on {gpu}: {}", occupant.reason());
        processes::signal(&[pid], SIGKILL);
    }
}

fn log_changes(before: &GpuScan, now: &GpuScan) {
    if now.driver_fault != before.driver_fault {
        match &now.driver_fault {
            Some(fault) => tracing::warn!("the GPUs cannot be listed: {fault}"),
            None => tracing::info!("the GPU driver answers again"),
        }
    }
    for GpuFault { index, reason, .. } in now.faults.iter().filter(|fault| !before.faults.contains(fault)) {
        tracing::warn!("GPU {index} takes no work: {reason}");
    }
}
