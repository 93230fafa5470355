//! A supervisor from start to end: the prolog, the steps, the epilog, and the release of its GPU locks.

use std::ffi::OsString;
use std::path::PathBuf;

use berth_proto::v1::ending::Cause;
use nix::sys::prctl;

use super::event_loop::Supervisor;
use crate::Error;
use crate::devices::locks::GpuLock;
use crate::exec::hooks;
use crate::exec::job::Job;
use crate::exec::protocol::Notification;
use crate::os::files::{self, Durability};
use crate::os::inheritance;
use crate::reconciler::never_ran;
use crate::storage::AttemptFolder;

/// `locks` are the numbers of the descriptors that hold the attempt's GPU locks.
pub fn run(folder: AttemptFolder, script: PathBuf, locks: &[OsString]) -> Result<(), Error> {
    // From here on the job may have run, so no agent may launch it again.
    files::remove_if_present(&folder.unspawned_marker())?;
    let plan = files::load_required(&folder.plan())?;
    let locks: Vec<_> = inheritance::keep_only(locks)?.into_iter().map(GpuLock).collect();
    prctl::set_child_subreaper(true).map_err(Error::system("become a subreaper"))?;
    let job = Job { folder, script, plan };

    let prolog = hooks::prolog(&job.plan);
    let close_reason = match &prolog {
        Ok(()) => never_ran(Supervisor::new(&job).run()?, ""),
        Err(error) => never_ran(Cause::NodeFault, error.to_string()),
    };

    let usage = hooks::empty_cgroup(&job.plan);
    hooks::epilog_and_report(&job.plan, &job.folder, Some(usage), prolog.err())?;
    locks.into_iter().for_each(GpuLock::release_clean);
    files::store(&job.folder.finished(), &close_reason, Durability::SurvivesRestart)?;
    Notification::Ending.send();
    Ok(())
}
