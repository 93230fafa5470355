//! Does what a lost supervisor left undone: it kills the job's processes, removes its cgroup and runs its epilog.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};

use nix::sys::signal::SIGKILL;
use tokio::runtime::Handle;

use crate::Error;
use crate::devices::locks::GpuLocks;
use crate::exec::hooks;
use crate::os::processes;
use crate::reconciler::AttemptKey;
use crate::storage::{AttemptFolder, LaunchPlan};

pub struct Leftovers {
    locks: GpuLocks,
    runtime: Handle,
    /// The epilogs that are running, each of which will send its outcome.
    epilogs: BTreeMap<AttemptKey, Receiver<Result<(), Error>>>,
}

impl Leftovers {
    pub fn new(locks: GpuLocks, runtime: Handle) -> Self {
        Self { locks, runtime, epilogs: BTreeMap::new() }
    }

    /// Never waits. Call it again until it returns true, which means that nothing of the attempt is left.
    pub fn clean_up(&mut self, attempt: AttemptKey, folder: AttemptFolder) -> Result<bool, Error> {
        let Some(plan) = folder.read_plan()? else { return Ok(true) };
        let alive = processes::with_marks(&[plan.holder().mark]).map_err(Error::system("list processes"))?;
        processes::signal(&alive, SIGKILL);
        let is_clean = plan.cgroup.destroy() && alive.is_empty() && self.poll_epilog(attempt, &plan, folder)?;
        if is_clean {
            for gpu in &plan.gpus {
                self.locks.clear_holder(&gpu.uuid, plan.holder());
            }
        }
        Ok(is_clean)
    }

    /// Starts the epilog unless it has run or is running. True once it is over.
    fn poll_epilog(&mut self, attempt: AttemptKey, plan: &LaunchPlan, folder: AttemptFolder) -> Result<bool, Error> {
        if let Some(running) = self.epilogs.get(&attempt) {
            let Ok(outcome) = running.try_recv() else { return Ok(false) };
            self.epilogs.remove(&attempt);
            return outcome.map(|()| true);
        }
        if plan.epilog.is_none() || folder.exit_report().exists() {
            return Ok(true);
        }
        let (outcome, running) = mpsc::channel();
        let plan = plan.clone();
        self.runtime.spawn_blocking(move || outcome.send(hooks::epilog_and_report(&plan, &folder, None, None)));
        self.epilogs.insert(attempt, running);
        Ok(false)
    }
}
