//! A supervisor from start to end: the prolog, the steps, the epilog, and the release of its GPU locks.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use berth_proto::v1::ending::Cause;
use nix::sys::prctl;
use prost::Message;

use super::event_loop::Supervisor;
use crate::Error;
use crate::devices::locks::GpuLock;
use crate::exec::hooks;
use crate::exec::job::Job;
use crate::exec::protocol::Notification;
use crate::os::files::{self, Durability};
use crate::os::inheritance;
use crate::reconciler::never_ran;
use crate::storage::{AttemptFolder, LaunchPlan};

pub fn run(folder: AttemptFolder, script: PathBuf, locks: &[OsString]) -> Result<(), Error> {
    let (note, path) = (folder.unspawned_marker(), folder.plan());
    files::if_present(std::fs::remove_file(&note)).map_err(Error::at("remove", &note))?;
    let plan: LaunchPlan = files::load(&path)?.ok_or_else(|| Error::at("read", &path)(io::ErrorKind::NotFound))?;
    let locks = inheritance::keep_only(locks)?.into_iter().map(GpuLock);
    prctl::set_child_subreaper(true).map_err(Error::system("become a subreaper"))?;
    let job = Job { folder, script, plan };
    let prolog = hooks::prolog(&job.plan);
    let closure = match &prolog {
        Ok(()) => never_ran(Supervisor::new(&job).run()?, ""),
        Err(error) => never_ran(Cause::NodeFault, error.to_string()),
    };
    let usage = Some(hooks::empty_cgroup(&job.plan));
    hooks::epilog_and_report(&job.plan, &job.folder, usage, prolog.err())?;
    locks.for_each(GpuLock::release_clean);
    files::replace(&job.folder.finished(), &closure.encode_to_vec(), Durability::SurvivesRestart)?;
    Notification::Ending.send();
    Ok(())
}
