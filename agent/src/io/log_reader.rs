//! Reads a batch job's file for its owner, in a process that runs as that user and holds nothing of the agent's.
//!
//! The agent sends an offset, and the process answers with what the file has there. A file that hangs stalls only that
//! process.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use berth_proto::v1;
use berth_proto::v1::output::Content;
use nix::libc::{O_NONBLOCK, O_PATH};
use nix::sys::prctl;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::os::account::Account;
use crate::os::{frames, inheritance};
use crate::storage::spool::MAX_FRAME_BYTES;

/// The first argument that makes the supervisor's command a reader.
pub const ARGUMENT: &str = "--read-log";
pub const MAX_PER_USER: usize = 256;

/// Dropping it kills the process.
pub struct LogReader {
    socket: UnixStream,
    _alive: oneshot::Sender<()>,
}

impl LogReader {
    /// `permit` is held until the process is gone. One that is stuck in the kernel thus counts against its user for as
    /// long as it lasts.
    pub fn start(command: &[OsString], user: &str, path: &str, permit: OwnedSemaphorePermit) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (mut command, theirs) = (Command::new(program), OwnedFd::from(theirs));
        command.args(arguments).args([ARGUMENT, user, path]).current_dir("/");
        let child = command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs).spawn()?;
        let (_alive, dropped) = oneshot::channel();
        tokio::spawn(kill_when(dropped, child, permit));
        ours.set_nonblocking(true)?;
        Ok(Self { socket: UnixStream::from_std(ours)?, _alive })
    }

    /// Returns no bytes at the end of the file.
    pub async fn read_at(&mut self, offset: u64) -> io::Result<Vec<u8>> {
        self.socket.write_u64_le(offset).await?;
        match frames::read::<v1::Output>(&mut self.socket).await?.content {
            Some(Content::Stdout(bytes)) => Ok(bytes),
            Some(Content::End(end)) => Err(io::Error::other(end.error)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

async fn kill_when(dropped: oneshot::Receiver<()>, mut child: Child, _permit: OwnedSemaphorePermit) {
    let _ = dropped.await;
    let _ = child.kill().await;
}

/// The body of the process. It returns when the agent has gone.
pub fn serve(user: &str, path: &Path) -> io::Result<()> {
    let file = become_user(user).and_then(|()| open(path));
    let mut socket = io::stdout();
    loop {
        let (mut offset, mut bytes) = ([0; 8], vec![0; MAX_FRAME_BYTES]);
        io::stdin().read_exact(&mut offset)?;
        let failed = |cause: &io::Error| {
            Content::End(v1::OutputEnd { error: format!("cannot read {path:?}: {cause}"), ending: None })
        };
        let content = match file.as_ref().map(|file| file.read_at(&mut bytes, u64::from_le_bytes(offset))) {
            Ok(Ok(count)) => Content::Stdout(bytes[..count].into()),
            Ok(Err(cause)) => failed(&cause),
            Err(cause) => failed(cause),
        };
        socket.write_all(&frames::encode(&v1::Output { offset: 0, content: Some(content) }))?;
        socket.flush()?;
    }
}

fn become_user(user: &str) -> io::Result<()> {
    inheritance::keep_only(&[]).map_err(io::Error::other)?;
    Account::find(user).map_err(io::Error::other)?.switch_to()?;
    // It is outside any job's cgroup, so its user must not be able to attach a debugger to it. This also hides its
    // environment.
    Ok(prctl::set_dumpable(false)?)
}

/// A device or a FIFO is never opened, so no device filter is needed.
fn open(path: &Path) -> io::Result<File> {
    let found = OpenOptions::new().read(true).custom_flags(O_PATH).open(path)?;
    if !found.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(format!("/proc/self/fd/{}", found.as_raw_fd()))
}
