//! Counts each attempt's use of its GPUs, and adds all that it used to the report of its release.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1;
use prost::Message;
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
    tallies: BTreeMap<AttemptKey, AttemptUsage>,
    loads: watch::Sender<Vec<v1::GpuLoad>>,
}

/// Its times are since boot.
struct AttemptUsage {
    gpu_use: v1::Usage,
    counted: Duration,
    saved: Duration,
    last_had_a_step: Duration,
    /// Read once, at the release.
    aftermath: Option<v1::Aftermath>,
}

impl UsageMeter {
    pub fn new(attempts: AttemptStore, gpus: Option<Arc<GpuHealth>>) -> (Self, watch::Receiver<Vec<v1::GpuLoad>>) {
        let (loads, receiver) = watch::channel(Vec::new());
        (Self { attempts, gpus, tallies: BTreeMap::new(), loads }, receiver)
    }

    pub fn measure(&mut self, report: &mut v1::Report) {
        let (now, mut earlier) = (clock::since_boot(), std::mem::take(&mut self.tallies));
        let mut loads = self.gpus.as_ref().map(|gpus| gpus.loads()).unwrap_or_default();
        let mut simulated = BTreeMap::new();
        for attempt in report.attempts.iter_mut().chain(&mut report.results) {
            let key = attempt.id.unwrap_or_default().into();
            let folder = self.attempts.folder(key);
            let mut tally = earlier.remove(&key).unwrap_or_else(|| AttemptUsage::resume(&folder, now));
            let held: Vec<_> = attempt.share.iter().flat_map(|share| &share.gpus).map(|gpu| gpu.uuid.clone()).collect();
            if tally.aftermath.is_none() {
                let busy = loads.iter().filter(|load| held.contains(&load.uuid)).filter_map(|load| load.busy_percent);
                tally.count(busy, now, attempt.released, &folder);
            }
            if attempt.released {
                let loss = attempt.aftermath.take().unwrap_or_default().loss;
                attempt.aftermath = Some(v1::Aftermath { loss, ..tally.aftermath(&folder) });
            } else if self.gpus.is_none() {
                // A simulated GPU is in use for as long as a step runs.
                let idle = attempt.steps.iter().all(|step| step.ending.is_some());
                tally.last_had_a_step = if idle { tally.last_had_a_step } else { now };
                let idle_ms = idle.then(|| (now - tally.last_had_a_step).as_millis() as u64);
                // A job inside a reservation holds its GPUs too.
                held.into_iter().for_each(|gpu| {
                    _ = simulated.entry(gpu).and_modify(|it| *it = idle_ms.min(*it)).or_insert(idle_ms)
                });
            }
            self.tallies.insert(key, tally);
        }
        loads.extend(simulated.into_iter().map(|(uuid, idle_ms)| v1::GpuLoad { uuid, idle_ms, ..Default::default() }));
        self.loads.send_replace(loads);
    }
}

impl AttemptUsage {
    fn resume(folder: &AttemptFolder, now: Duration) -> Self {
        let gpu_use = files::load(&folder.gpu_use()).ok().flatten().unwrap_or_default();
        Self { gpu_use, counted: now, saved: now, last_had_a_step: now, aftermath: None }
    }

    fn count(&mut self, percents: impl Iterator<Item = u32>, now: Duration, is_last: bool, folder: &AttemptFolder) {
        let passed_ms = (now - std::mem::replace(&mut self.counted, now)).as_millis() as u64;
        for percent in percents {
            self.gpu_use.gpu_watched_ms += passed_ms;
            self.gpu_use.gpu_busy_ms += (passed_ms * u64::from(percent) + 50) / 100;
        }
        if self.gpu_use.gpu_watched_ms > 0 && !is_last && now > self.saved + SAVE_INTERVAL {
            self.saved = now;
            // A reservation in which nothing has run has no folder.
            let _ = files::replace(&folder.gpu_use(), &self.gpu_use.encode_to_vec(), Durability::SurvivesRestart);
        }
    }

    fn aftermath(&mut self, folder: &AttemptFolder) -> v1::Aftermath {
        let v1::Usage { gpu_busy_ms, gpu_watched_ms, .. } = self.gpu_use;
        let read = || {
            let stored: v1::Aftermath = files::load(&folder.exit_report()).ok().flatten().unwrap_or_default();
            let usage = Some(v1::Usage { gpu_busy_ms, gpu_watched_ms, ..stored.usage.unwrap_or_default() });
            v1::Aftermath { usage, ..stored }
        };
        self.aftermath.get_or_insert_with(read).clone()
    }
}
