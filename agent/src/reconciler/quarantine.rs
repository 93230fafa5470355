//! GPUs that have failed the gate. Each takes no work, and is tried again at intervals until it passes.

use std::collections::BTreeMap;
use std::slice;
use std::task::Poll;
use std::time::Duration;

use super::machine::{GpuFaults, LockOwner, LockRequester, Machine};

/// The time between tries of a quarantined GPU.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Quarantine(BTreeMap<String, QuarantinedGpu>);

struct QuarantinedGpu {
    reason: String,
    next_probe: Duration,
}

impl Quarantine {
    pub fn add(&mut self, faults: GpuFaults, now: Duration) {
        for (gpu, reason) in faults {
            self.0.insert(gpu, QuarantinedGpu { reason, next_probe: now + PROBE_INTERVAL });
        }
    }

    pub fn remove(&mut self, gpu: &str, machine: &mut impl Machine) {
        if let Some((gpu, _)) = self.0.remove_entry(gpu) {
            machine.unlock_gpus(&LockRequester::Probe(gpu));
        }
    }

    pub fn probe(&mut self, now: Duration, in_use: impl Fn(&String) -> bool, machine: &mut impl Machine) {
        let due = self.0.iter().filter(|(gpu, entry)| entry.next_probe <= now && !in_use(gpu));
        for gpu in due.map(|(gpu, _)| gpu.clone()).collect::<Vec<_>>() {
            match machine.lock_gpus(&LockRequester::Probe(gpu.clone()), LockOwner::default(), slice::from_ref(&gpu)) {
                Poll::Pending => {}
                Poll::Ready(faults) if faults.is_empty() => self.remove(&gpu, machine),
                Poll::Ready(faults) => self.add(faults, now),
            }
        }
    }

    pub fn reasons(&self) -> GpuFaults {
        self.0.iter().map(|(gpu, entry)| (gpu.clone(), entry.reason.clone())).collect()
    }
}
