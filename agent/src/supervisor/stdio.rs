//! Each task's standard streams: files, pipes or a terminal. All belong to the user, or `> /dev/stderr` would be denied.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, fchown};

use berth_proto::v1;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc;
use nix::pty::openpty;

use super::input::{self, Input};
use super::streams::Streams;
use crate::account::Account;
use crate::spool::Stream;

/// The shepherd's ends.
#[derive(Default)]
pub struct Plumbing {
    pub streams: Streams,
    pub input: Input,
    /// Where a batch script's standard error goes.
    pub script_errors: Option<File>,
}

/// Standard output and error, where they go to files.
pub type Files = [Option<File>; 2];

/// Opens each path once, however many streams name it. Call it as the user.
pub struct Opener {
    opened: BTreeMap<String, File>,
    /// A file that is to be emptied is made anew, so that whoever still has the old one open cannot write to it.
    replaces: bool,
}

impl Opener {
    pub fn new(replaces: bool) -> Self {
        Self { opened: BTreeMap::new(), replaces }
    }

    /// An empty path is no file.
    pub fn open(&mut self, [stdout, stderr]: [&str; 2], append: bool) -> Result<Files, String> {
        let mut open = |path: &str| {
            let opened = (!path.is_empty()).then(|| self.one(path, append)).transpose();
            opened.map_err(|cause| format!("cannot write to {path:?}: {cause}"))
        };
        Ok([open(stdout)?, open(stderr)?])
    }

    fn one(&mut self, path: &str, append: bool) -> io::Result<File> {
        if !self.opened.contains_key(path) {
            if self.replaces && !append {
                // If it cannot be replaced, it is emptied as usual.
                let _ = replace(path);
            }
            // Without O_NONBLOCK, opening a FIFO that nobody reads would never return.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if append { 0 } else { libc::O_TRUNC };
            let file = OpenOptions::new().append(true).create(true).custom_flags(flags).open(path)?;
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            self.opened.insert(path.into(), file);
        }
        self.opened[path].try_clone()
    }
}

/// Puts an empty file with the same mode in place of a regular one. A link to it stays a link.
fn replace(path: &str) -> io::Result<()> {
    let target = fs::canonicalize(path)?;
    let old = fs::metadata(&target)?;
    if old.is_file() && !old.permissions().readonly() {
        fs::remove_file(&target)?;
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&target)?
            .set_permissions(old.permissions())?;
    }
    Ok(())
}

impl Plumbing {
    pub fn connect(&mut self, account: &Account, reads: bool, files: Files) -> io::Result<[OwnedFd; 3]> {
        let owned = |pipe: OwnedFd| fchown(&pipe, Some(account.uid.as_raw()), None).map(|()| pipe);
        let stdin = if reads { owned(self.input.pipe()?)? } else { File::open("/dev/null")?.into() };
        let mut output = |file: Option<File>, stream| match file {
            Some(file) => Ok(file.into()),
            None => owned(self.streams.pipe(stream)?.into()),
        };
        let [stdout, stderr] = files;
        Ok([stdin, output(stdout, Stream::Stdout)?, output(stderr, Stream::Stderr)?])
    }

    pub fn connect_terminal(&mut self, account: &Account, size: v1::TerminalSize) -> io::Result<[OwnedFd; 3]> {
        let pty = openpty(&input::window(size), None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fchown(&pty.slave, Some(account.uid.as_raw()), None)?;
        self.input.set_terminal(&pty.master)?;
        self.streams.add_terminal(pty.master)?;
        Ok([pty.slave.try_clone()?, pty.slave.try_clone()?, pty.slave])
    }
}
