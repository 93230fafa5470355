//! What the controllers spend on one step.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_harness::{Daemon, WAIT_TIMEOUT};

use crate::process;

/// The controllers have nothing left to do once they use less than this much of a core together, for this long.
const IDLE_CORES: f64 = 0.35;
const IDLE_TIME: Duration = Duration::from_millis(200);

/// The CPU time of all controllers together. The other figures are the most that any of them added.
pub struct Cost {
    pub cpu_s: f64,
    /// At its peak.
    pub memory_mib: f64,
    /// Written, whether or not it is kept.
    pub disk_mib: f64,
    pub open_files: f64,
}

/// Each controller's counters when a step began.
pub struct Meter(Vec<Cost>);

fn read(controller: &Daemon) -> Cost {
    Cost {
        cpu_s: controller.cpu_time().as_secs_f64(),
        memory_mib: process::peak_resident_mib(controller),
        disk_mib: process::written_mib(controller),
        open_files: process::open_files(controller),
    }
}

impl Meter {
    pub fn start(controllers: &[Daemon]) -> Self {
        controllers.iter().for_each(process::forget_peak);
        Self(controllers.iter().map(read).collect())
    }

    pub fn stop(self, controllers: &[Daemon]) -> Cost {
        let readings = Vec::from_iter(self.0.into_iter().zip(controllers.iter().map(read)));
        let added = |of: fn(&Cost) -> f64| readings.iter().map(move |(before, after)| of(after) - of(before));
        Cost {
            cpu_s: added(|it| it.cpu_s).sum(),
            memory_mib: added(|it| it.memory_mib).fold(0.0, f64::max),
            disk_mib: added(|it| it.disk_mib).fold(0.0, f64::max),
            open_files: added(|it| it.open_files).fold(0.0, f64::max),
        }
    }
}

/// Waits for the work that a call leaves behind. Returns false if it never ends.
pub fn await_idle(controllers: &[Daemon]) -> bool {
    let (cpu_time, began) = (|| controllers.iter().map(Daemon::cpu_time).sum::<Duration>(), Instant::now());
    while began.elapsed() < WAIT_TIMEOUT / 3 {
        let before = cpu_time();
        sleep(IDLE_TIME);
        if (cpu_time() - before).div_duration_f64(IDLE_TIME) < IDLE_CORES {
            return true;
        }
    }
    false
}
