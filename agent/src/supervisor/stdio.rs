//! Each task's standard streams: files, pipes or a terminal. All belong to the user, or `> /dev/stderr` would be denied.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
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
#[derive(Default)]
pub struct Opener(BTreeMap<String, File>);

impl Opener {
    /// An empty path is no file.
    pub fn open(&mut self, [stdout, stderr]: [&str; 2], append: bool) -> Result<Files, String> {
        let mut open = |path: &str| {
            let opened = (!path.is_empty()).then(|| self.one(path, append)).transpose();
            opened.map_err(|cause| format!("cannot write to {path:?}: {cause}"))
        };
        Ok([open(stdout)?, open(stderr)?])
    }

    fn one(&mut self, path: &str, append: bool) -> io::Result<File> {
        if !self.0.contains_key(path) {
            // Without O_NONBLOCK, opening a FIFO that nobody reads would never return.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if append { 0 } else { libc::O_TRUNC };
            let file = OpenOptions::new().append(true).create(true).custom_flags(flags).open(path)?;
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            self.0.insert(path.into(), file);
        }
        self.0[path].try_clone()
    }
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
