//! Watching a real node, on threads that may block without delaying a heartbeat or a job.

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
/// Links and device numbers can change while the same GPUs answer the roll call.
const RESCAN_INTERVAL: Duration = Duration::from_secs(60);

pub struct GpuMonitor {
    gpus: Arc<GpuHealth>,
    gate: Gate,
    fingerprint: Vec<String>,
    scanned_at: Option<Instant>,
    /// From the look before, by GPU. `None` before the first.
    seen: Option<BTreeMap<String, Vec<Occupant>>>,
}

impl GpuMonitor {
    pub fn new(gpus: Arc<GpuHealth>, gate: Gate) -> Self {
        Self { gpus, gate, fingerprint: Vec::new(), scanned_at: None, seen: None }
    }

    /// Gives the survey if it has taken a new one.
    pub fn poll(&mut self) -> Option<Arc<GpuScan>> {
        let (before, roll) = (self.gpus.last_scan(), GpuScan::fingerprint(&self.gpus.driver, &self.gpus.target));
        let is_due = !before.faults.is_empty() || self.scanned_at.is_none_or(|then| then.elapsed() > RESCAN_INTERVAL);
        let changed = std::mem::replace(&mut self.fingerprint, roll) != self.fingerprint;
        let new = (changed || is_due).then(|| self.gpus.rescan());
        if let Some(new) = &new {
            self.scanned_at = Some(Instant::now());
            log_changes(&before, new);
        }
        self.find_occupants(new.as_ref().unwrap_or(&before));
        new
    }

    /// What is seen only once may be the remains of a job that has just ended.
    fn find_occupants(&mut self, survey: &GpuScan) {
        let devices = Vec::from_iter(&survey.devices);
        let (mut seen, mut occupied) = (BTreeMap::new(), GpuFaults::new());
        for (device, reading) in devices.iter().zip(self.gpus.read(&devices, self.gpus.driver.timeout)) {
            let gpu = device.gpu.uuid.to_string();
            let holders = self.gate.locks.holders(&device.gpu.uuid);
            let mut found = unexpected_occupants(device, &reading, &holders, &self.gpus.rules);
            found.retain(|obstacle| holders.is_empty() || obstacle.is_foreign());
            let earlier = self.seen.as_ref().map_or(Some(&found), |seen| seen.get(&gpu)).map_or(&[][..], Vec::as_slice);
            if let Some(first) = found.first().filter(|_| !earlier.is_empty()) {
                occupied.insert(gpu.clone(), first.reason());
            }
            if self.gpus.rules.kill_strangers {
                found
                    .iter()
                    .filter(|obstacle| earlier.contains(obstacle))
                    .for_each(|obstacle| kill_occupant(&gpu, obstacle));
            }
            seen.insert(gpu, found);
        }
        self.seen = Some(seen);
        self.gpus.set_occupied(occupied);
    }
}

/// A job's process is never killed here, even on a GPU that is not its own.
fn kill_occupant(gpu: &str, obstacle: &Occupant) {
    if let Occupant::Process(pid @ 2..=0x7fff_ffff) = *obstacle
        && let pid = Pid::from_raw(pid as i32)
        && pid != Pid::this()
        && ProcessMark::of(pid).is_none()
    {
        tracing::warn!("killing a stranger on {gpu}: {}", obstacle.reason());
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
