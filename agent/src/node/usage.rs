//! Counts each attempt's use of its GPUs, and adds its total usage to the report of its release.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1;
use tokio::sync::watch;

use crate::devices::health::GpuHealth;
use crate::os::clock;
use crate::os::files::{self, Durability};
use crate::reconciler::AttemptKey;
use crate::storage::{AttemptFolder, AttemptStore};

/// A restart of the agent loses this much of the count at most.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

pub struct UsageMeter {
    attempts: AttemptStore,
    gpus: Option<Arc<GpuHealth>>,
    usages: BTreeMap<AttemptKey, AttemptUsage>,
    loads: watch::Sender<Vec<v1::GpuLoad>>,
}

/// One attempt's count so far. Its times are since boot.
struct AttemptUsage {
    gpu_use: v1::Usage,
    counted_until: Duration,
    saved_at: Duration,
    last_had_a_step: Duration,
    /// Read once, at the release.
    exit_report: Option<v1::Aftermath>,
}

impl UsageMeter {
    pub fn new(attempts: AttemptStore, gpus: Option<Arc<GpuHealth>>) -> (Self, watch::Receiver<Vec<v1::GpuLoad>>) {
        let (loads, receiver) = watch::channel(Vec::new());
        (Self { attempts, gpus, usages: BTreeMap::new(), loads }, receiver)
    }

    /// Brings each count up to now, adds the totals of released attempts to `report`, and publishes the GPUs' loads.
    pub fn measure(&mut self, report: &mut v1::Report) {
        let now = clock::since_boot();
        let mut earlier = std::mem::take(&mut self.usages);
        let mut loads = self.gpus.as_ref().map(|gpus| gpus.loads()).unwrap_or_default();
        let mut simulated_idle_ms = BTreeMap::new();
        for attempt in report.attempts.iter_mut().chain(&mut report.results) {
            let key = attempt.id.unwrap_or_default().into();
            let folder = self.attempts.folder(key);
            let mut usage = earlier.remove(&key).unwrap_or_else(|| AttemptUsage::resume(&folder, now));
            let held: Vec<_> = attempt.share.iter().flat_map(|share| &share.gpus).map(|gpu| gpu.uuid.clone()).collect();
            if usage.exit_report.is_none() {
                let busy = loads.iter().filter(|load| held.contains(&load.uuid)).filter_map(|load| load.busy_percent);
                usage.count(busy, now, attempt.released, &folder);
            }
            if attempt.released {
                let loss = attempt.aftermath.take().unwrap_or_default().loss;
                attempt.aftermath = Some(v1::Aftermath { loss, ..usage.exit_report(&folder) });
            } else if self.gpus.is_none() {
                let idle_ms = usage.simulated_idle_ms(attempt, now);
                for gpu in held {
                    // A reservation and a job inside it hold the same GPU, which is idle only while both are.
                    let shortest = simulated_idle_ms.entry(gpu).or_insert(idle_ms);
                    *shortest = idle_ms.min(*shortest);
                }
            }
            self.usages.insert(key, usage);
        }
        let simulated = simulated_idle_ms.into_iter();
        loads.extend(simulated.map(|(uuid, idle_ms)| v1::GpuLoad { uuid, idle_ms, ..Default::default() }));
        self.loads.send_replace(loads);
    }
}

impl AttemptUsage {
    fn resume(folder: &AttemptFolder, now: Duration) -> Self {
        let gpu_use = files::load(&folder.gpu_use()).ok().flatten().unwrap_or_default();
        Self { gpu_use, counted_until: now, saved_at: now, last_had_a_step: now, exit_report: None }
    }

    fn count(&mut self, percents: impl Iterator<Item = u32>, now: Duration, is_last: bool, folder: &AttemptFolder) {
        let passed_ms = (now - std::mem::replace(&mut self.counted_until, now)).as_millis() as u64;
        for percent in percents {
            self.gpu_use.gpu_watched_ms += passed_ms;
            self.gpu_use.gpu_busy_ms += (passed_ms * u64::from(percent) + 50) / 100;
        }
        if self.gpu_use.gpu_watched_ms > 0 && !is_last && now > self.saved_at + SAVE_INTERVAL {
            self.saved_at = now;
            // This fails for a reservation in which nothing has run, which has no folder.
            let _ = files::store(&folder.gpu_use(), &self.gpu_use, Durability::SurvivesRestart);
        }
    }

    /// A simulated GPU is in use for as long as a step runs. `None` while one does.
    fn simulated_idle_ms(&mut self, attempt: &v1::AttemptReport, now: Duration) -> Option<u64> {
        if attempt.steps.iter().any(|step| step.ending.is_none()) {
            self.last_had_a_step = now;
            return None;
        }
        Some((now - self.last_had_a_step).as_millis() as u64)
    }

    fn exit_report(&mut self, folder: &AttemptFolder) -> v1::Aftermath {
        let v1::Usage { gpu_busy_ms, gpu_watched_ms, .. } = self.gpu_use;
        let read = || {
            let stored: v1::Aftermath = files::load(&folder.exit_report()).ok().flatten().unwrap_or_default();
            let usage = Some(v1::Usage { gpu_busy_ms, gpu_watched_ms, ..stored.usage.unwrap_or_default() });
            v1::Aftermath { usage, ..stored }
        };
        self.exit_report.get_or_insert_with(read).clone()
    }
}
