//! Whether one attempt on this node holds a device that another needs.

use std::time::Duration;

use super::state::{Attempt, Phase};
use crate::reconciler::machine::GpuFaults;

impl Attempt {
    /// Finds a device that this attempt holds, or has the first right to, and that `other` needs for its launch.
    pub fn conflict_with(&self, other: &Self) -> Option<DeviceConflict> {
        let has_first_right = match self.phase {
            Phase::Unlaunched(_) => self.arrival < other.arrival,
            Phase::Supervised { .. } | Phase::KillingLeftovers => self.key() != other.key(),
            Phase::Released { .. } => false,
        };
        if !has_first_right || self.lock_owner().shares_with(other.lock_owner()) {
            return None;
        }
        let held = format!("allocation {} has not released it", self.key().allocation);
        let shared = self.gpus().filter(|gpu| other.gpus().any(|theirs| theirs == *gpu));
        let gpus: GpuFaults = shared.map(|gpu| (gpu.clone(), held.clone())).collect();
        let device = match gpus.keys().next() {
            Some(gpu) => gpu.clone(),
            None => format!("core {}", self.cores().iter().find(|core| other.cores().contains(core))?),
        };
        let stopping = matches!(self.phase, Phase::Supervised { ending_since: Some(_) });
        let grace = if stopping { self.grace() } else { Duration::ZERO };
        Some(DeviceConflict { reason: format!("{device} is not free: {held}"), gpus, grace })
    }
}

/// Why an attempt cannot have its devices.
pub struct DeviceConflict {
    pub(super) reason: String,
    pub(super) gpus: GpuFaults,
    /// If the holder is being stopped, the grace time that it may still take.
    pub(super) grace: Duration,
}
