//! Drops the open descriptors and ignored signals that came from whatever started the agent, so that no job inherits
//! them.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use super::files;
use crate::Error;

/// Resets all signals, and closes every descriptor except the standard streams and those numbered in `locks`, which it
/// returns.
pub fn keep_only(locks: &[OsString]) -> Result<Vec<File>, Error> {
    for each in Signal::iterator().filter(|signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP)) {
        // SIGPIPE is ignored because a task may close its input at any time. `Command` restores it for tasks.
        let action = if each == Signal::SIGPIPE { SigHandler::SigIgn } else { SigHandler::SigDfl };
        // SAFETY: no handler is installed.
        unsafe { signal(each, action) }.map_err(Error::system("reset signals"))?;
    }
    SigSet::empty().thread_set_mask().map_err(Error::system("reset signals"))?;
    let mut kept = Vec::new();
    // The listing includes the descriptor that was used to read it. That one is closed by now, and so is no link.
    for path in files::entries(Path::new("/proc/self/fd"))?.into_iter().filter(|path| path.is_symlink()) {
        let Some(number @ 3..) = files::number_in_name::<RawFd>(&path, "") else { continue };
        // SAFETY: it is open, and was inherited, so nothing in this process owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
        if locks.contains(&number.to_string().into()) {
            fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(Error::system("take over a GPU lock"))?;
            kept.push(descriptor.into());
        }
    }
    Ok(kept)
}
