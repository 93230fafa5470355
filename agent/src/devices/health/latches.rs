//! Remembers fatal events. NVML reports each only once, so they are kept on disk until the GPU is reset or resumed, or
//! the node reboots.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::reading::HealthFault;
use crate::os::clock;
use crate::os::files::{self, Durability};

#[derive(Default, Deserialize, Serialize)]
pub struct FaultLatches {
    #[serde(skip)]
    path: PathBuf,
    boot: String,
    /// By the UUID of the whole GPU.
    gpus: BTreeMap<String, Latch>,
}

#[derive(Deserialize, Serialize)]
struct Latch {
    #[serde(rename = "ailment")]
    fault: HealthFault,
    /// The driver has asked for a recovery since the event. When it stops asking, the GPU has been reset.
    awaits_recovery: bool,
}

impl FaultLatches {
    pub fn load(path: PathBuf) -> Self {
        let boot = clock::boot_id();
        let stored = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        Self { gpus: stored.filter(|stored| stored.boot == boot).unwrap_or_default().gpus, path, boot }
    }

    pub fn get(&self, gpu: &str) -> Option<HealthFault> {
        self.gpus.get(gpu).map(|latch| latch.fault.clone())
    }

    /// Of equally severe events the first is kept, since those after it are usually its effects.
    pub fn set(&mut self, gpu: &str, fault: HealthFault) {
        if self.get(gpu).is_none_or(|known| known.severity < fault.severity) {
            self.gpus.insert(gpu.into(), Latch { fault, awaits_recovery: false });
            self.save();
        }
    }

    /// Clears the latch once the driver, having asked for a recovery, no longer does.
    pub fn follow_recovery(&mut self, gpu: &str, is_asked_for: bool) {
        match self.gpus.get_mut(gpu) {
            Some(latch) if latch.awaits_recovery && !is_asked_for => self.clear(gpu),
            Some(latch) if !latch.awaits_recovery && is_asked_for => {
                latch.awaits_recovery = true;
                self.save();
            }
            _ => {}
        }
    }

    pub fn clear(&mut self, gpu: &str) {
        if self.gpus.remove(gpu).is_some() {
            self.save();
        }
    }

    fn save(&self) {
        let json = serde_json::to_vec_pretty(self).expect("it is plain data");
        if let Err(error) = files::replace(&self.path, &json, Durability::SurvivesRestart) {
            tracing::error!("a restart would forget which GPUs have failed: {error}");
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under this lock")
}
