//! Each task's standard streams, which are files, pipes or a terminal. All belong to the user, or `> /dev/stderr` would
//! be denied.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use berth_proto::v1;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::openpty;

use super::as_user;
use super::input::{self, Input};
use super::output::Streams;
use super::output_files::Files;
use crate::os::account::Account;
use crate::storage::spool::Stream;

/// The step runner's ends of the tasks' streams.
#[derive(Default)]
pub struct StepIo {
    pub streams: Streams,
    pub input: Input,
    /// Where a batch job's standard error goes, and whose it is.
    pub error_file: Option<(File, Account)>,
}

impl StepIo {
    /// Writes a line to the step's standard error, which only the job's owner sees. Call it when no task is running.
    pub fn write_error(&mut self, what: &str) {
        let line = format!("berth: error: {what}\n");
        let Some((file, account)) = &self.error_file else { return self.streams.write_error(&line) };
        let write = || {
            // It may be a FIFO that nobody reads.
            let flags = FcntlArg::F_SETFL(OFlag::O_APPEND | OFlag::O_NONBLOCK);
            let _ = fcntl(io::stderr(), flags).map(|_| io::stderr().write_all(line.as_bytes()));
            Ok(Vec::new())
        };
        let _ = as_user::run(|| Ok(account.switch_to()?), Some(file), write);
    }

    /// Returns a task's standard input, output and error.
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
