//! Whatever started the agent may have left descriptors open and signals ignored. Jobs get none of that.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use super::files;
use crate::Error;

/// Takes over the locks, whose descriptors are given by number, and drops all else but the standard streams.
pub fn keep_only(locks: &[OsString]) -> Result<Vec<File>, Error> {
    for each in Signal::iterator().filter(|signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP)) {
        // A task may close its input, and a writer its socket, at any time. `Command` gives tasks the default back.
        let action = if each == Signal::SIGPIPE { SigHandler::SigIgn } else { SigHandler::SigDfl };
        // SAFETY: no handler is installed.
        unsafe { signal(each, action) }.map_err(Error::system("reset signals"))?;
    }
    SigSet::empty().thread_set_mask().map_err(Error::system("reset signals"))?;
    let mut kept = Vec::new();
    // The listing's own descriptor is in it too, but has been closed since.
    for path in files::entries(Path::new("/proc/self/fd"))?.into_iter().filter(|path| path.is_symlink()) {
        let Some(number @ 3..) = files::numbered::<RawFd>(&path, "") else { continue };
        // SAFETY: it is open, and was inherited, so nothing in this process owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
        if locks.contains(&number.to_string().into()) {
            fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(Error::system("take over a GPU lock"))?;
            kept.push(descriptor.into());
        }
    }
    Ok(kept)
}
