//! Killing all jobs of an agent that has been stopped, as `berth dev` does when it exits.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::SIGKILL;

use crate::Error;
use crate::os::processes;
use crate::storage::AttemptStore;

/// Kills every supervisor and job under an agent's data folder, and waits until they are gone.
///
/// Stop the agent first. When it next starts, it reports them as lost.
pub fn stop_jobs(data: &Path) -> Result<(), Error> {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let plans = AttemptStore::under(data).plans()?;
    let marks: Vec<_> = plans.iter().map(|plan| plan.holder().mark).collect();
    let began = Instant::now();
    loop {
        let left = processes::with_marks(&marks).map_err(Error::file("read", Path::new("/proc")))?;
        // Cgroups are emptied only once the supervisors are dead, or those would record their tasks' deaths as endings.
        if left.is_empty() {
            let cgroups_left = plans.iter().filter(|plan| !plan.cgroup.destroy()).count();
            if cgroups_left == 0 {
                return Ok(());
            }
        }
        if began.elapsed() > TIMEOUT {
            let left = left.into_iter().chain(plans.iter().flat_map(|plan| plan.cgroup.processes()));
            return Err(Error::Unkillable(left.map(|pid| pid.as_raw()).collect()));
        }
        processes::signal(&left, SIGKILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}
