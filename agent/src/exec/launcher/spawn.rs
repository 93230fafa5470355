//! Starting a supervisor, detached from the agent.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::Mode;
use nix::unistd::{mkfifo, setsid};

use super::config::NodeConfig;
use super::plan;
use crate::Error;
use crate::devices::locks::{GpuLock, LockHolder};
use crate::os::files::{self, Durability};
use crate::reconciler::AttemptRecord;
use crate::storage::AttemptFolder;

/// Writes the attempt's plan, makes its cgroup and starts its supervisor, which takes over `locks`.
///
/// `script` is where the supervisor will put a batch script.
pub fn launch(
    config: &NodeConfig,
    record: &AttemptRecord,
    folder: &AttemptFolder,
    script: &Path,
    locks: Vec<GpuLock>,
) -> Result<Child, Error> {
    let (plan, limits) = plan::plan_launch(config, record)?;
    // The plan is written before the cgroup is made, so that after a crash the next agent can find and remove that.
    files::store(&folder.plan(), &plan, Durability::SurvivesRestart)?;
    files::reserve(&folder.exit_report())?;
    files::reserve(&folder.finished())?;
    let cgroup = config.gate.isolation.create(&plan.holder().cgroup_name(), &limits)?;
    let spawned = spawn_supervisor(&config.supervisor, folder, script, plan.holder(), &locks);
    if spawned.is_err() {
        cgroup.remove();
        locks.into_iter().for_each(GpuLock::release_clean);
    }
    spawned
}

fn spawn_supervisor(
    prefix: &[OsString],
    folder: &AttemptFolder,
    script: &Path,
    holder: LockHolder,
    locks: &[GpuLock],
) -> Result<Child, Error> {
    let (program, arguments) = prefix.split_first().ok_or(Error::NoSupervisorCommand)?;
    locks.iter().try_for_each(|lock| lock.write_holder(holder)).map_err(Error::system("write to a GPU's lock"))?;
    let descriptors: Vec<_> = locks.iter().map(|lock| lock.0.as_raw_fd()).collect();
    let log = folder.log();

    let mut command = Command::new(program);
    command.args(arguments).arg(&folder.0).arg(script).args(descriptors.iter().map(ToString::to_string));
    command.stdin(new_fifo(&folder.instructions())?).stdout(new_fifo(&folder.notifications())?);
    command.stderr(files::private_file().append(true).open(&log).map_err(Error::file("write", &log))?);
    let detach = move || {
        setsid()?;
        holder.mark.apply()?;
        for &descriptor in &descriptors {
            // SAFETY: this only clears the close-on-exec flag of a descriptor that `locks` keeps open.
            Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
        }
        Ok(())
    };
    // SAFETY: `detach` makes only system calls.
    unsafe { command.pre_exec(detach) }.spawn().map_err(Error::file("start the supervisor", Path::new(program)))
}

/// Opens it for both reading and writing. The supervisor thus holds both ends, and neither breaks while no agent runs.
fn new_fifo(path: &Path) -> Result<File, Error> {
    mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR).map_err(Error::file("make", path))?;
    files::fifo_writer().read(true).open(path).map_err(Error::file("open", path))
}
