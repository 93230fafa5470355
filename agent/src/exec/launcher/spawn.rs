//! Starting a supervisor, detached from the agent.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::Mode;
use nix::unistd::{mkfifo, setsid};

use crate::Error;
use crate::devices::locks::{GpuLock, LockHolder};
use crate::os::files;
use crate::storage::AttemptFolder;

/// Opens a FIFO for writing, and never waits for its other end.
pub fn fifo() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    options
}

pub fn supervisor(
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
    command.stderr(files::private().append(true).open(&log).map_err(Error::at("write", &log))?);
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
    unsafe { command.pre_exec(detach) }.spawn().map_err(Error::at("start the supervisor", Path::new(program)))
}

/// The supervisor holds both ends, so neither breaks while no agent runs.
fn new_fifo(path: &Path) -> Result<File, Error> {
    mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR).map_err(Error::at("make", path))?;
    fifo().read(true).open(path).map_err(Error::at("open", path))
}
