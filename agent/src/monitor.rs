//! Watching a real node, on threads that may block without delaying a heartbeat or a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SIGKILL;
use nix::unistd::Pid;
use tokio::sync::watch;

use crate::discovery::{GpuFault, Survey};
use crate::gate::Gate;
use crate::health::Gpus;
use crate::health::occupants::{Obstacle, obstacles};
use crate::keeper::GpuFaults;
use crate::processes::{self, Mark};
use crate::{Error, Scripts, site_script};

pub const INTERVAL: Duration = Duration::from_secs(2);
/// Links and device numbers can change while the same GPUs answer the roll call.
const SURVEY_INTERVAL: Duration = Duration::from_secs(60);
/// How long a starting agent waits for its first health check before it goes on without.
const FIRST_CHECK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Monitor {
    gpus: Arc<Gpus>,
    gate: Gate,
    roll: Vec<String>,
    surveyed: Option<Instant>,
    /// From the look before, by GPU. `None` before the first.
    seen: Option<BTreeMap<String, Vec<Obstacle>>>,
}

impl Monitor {
    pub fn new(gpus: Arc<Gpus>, gate: Gate) -> Self {
        Self { gpus, gate, roll: Vec::new(), surveyed: None, seen: None }
    }

    /// Gives the survey if it has taken a new one.
    pub fn look(&mut self) -> Option<Arc<Survey>> {
        let (before, roll) = (self.gpus.survey(), Survey::roll_call(&self.gpus.driver, &self.gpus.place));
        let is_due = !before.faults.is_empty() || self.surveyed.is_none_or(|then| then.elapsed() > SURVEY_INTERVAL);
        let changed = std::mem::replace(&mut self.roll, roll) != self.roll;
        let new = (changed || is_due).then(|| self.gpus.take_survey());
        if let Some(new) = &new {
            self.surveyed = Some(Instant::now());
            log_changes(&before, new);
        }
        self.find_occupants(new.as_ref().unwrap_or(&before));
        new
    }

    /// What is seen only once may be the remains of a job that has just ended.
    fn find_occupants(&mut self, survey: &Survey) {
        let devices = Vec::from_iter(&survey.devices);
        let (mut seen, mut occupied) = (BTreeMap::new(), GpuFaults::new());
        for (device, reading) in devices.iter().zip(self.gpus.read(&devices, self.gpus.driver.deadline)) {
            let gpu = device.gpu.uuid.to_string();
            let holders = self.gate.holders(&device.gpu.uuid);
            let mut found = obstacles(device, &reading, &holders, &self.gpus.rules);
            found.retain(|obstacle| holders.is_empty() || obstacle.is_foreign());
            let earlier = self.seen.as_ref().map_or(Some(&found), |seen| seen.get(&gpu)).map_or(&[][..], Vec::as_slice);
            if let Some(first) = found.first().filter(|_| !earlier.is_empty()) {
                occupied.insert(gpu.clone(), first.reason());
            }
            if self.gpus.rules.kill_strangers {
                found.iter().filter(|obstacle| earlier.contains(obstacle)).for_each(|obstacle| evict(&gpu, obstacle));
            }
            seen.insert(gpu, found);
        }
        self.seen = Some(seen);
        self.gpus.set_occupied(occupied);
    }
}

/// A job's process is never killed here, even on a GPU that is not its own.
fn evict(gpu: &str, obstacle: &Obstacle) {
    if let Obstacle::Stranger(pid @ 2..=0x7fff_ffff) = *obstacle
        && let pid = Pid::from_raw(pid as i32)
        && pid != Pid::this()
        && Mark::of(pid).is_none()
    {
        tracing::warn!("killing a stranger on {gpu}: {}", obstacle.reason());
        processes::signal(&[pid], SIGKILL);
    }
}

fn log_changes(before: &Survey, now: &Survey) {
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

/// Gives why the site's health check last failed, if it did.
pub async fn check_health(node: String, scripts: &Scripts) -> Result<watch::Receiver<Option<String>>, Error> {
    let (verdict, mut receiver) = watch::channel(None);
    if let Some(program) = scripts.health_check.clone() {
        let (interval, limit) = (scripts.health_interval, scripts.limit);
        let check = move || {
            while verdict
                .send(site_script::run("health check", &program, &[("BERTH_NODE", node.clone())], limit).err())
                .is_ok()
            {
                thread::sleep(interval);
            }
        };
        thread::Builder::new().name("health".into()).spawn(check).map_err(Error::system("start a thread"))?;
        let _ = tokio::time::timeout(FIRST_CHECK_PATIENCE, receiver.changed()).await;
    }
    Ok(receiver)
}
