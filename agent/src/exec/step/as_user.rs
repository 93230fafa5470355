//! A short-lived process that works on a user's files for a step, and passes back what it opens.
//!
//! A thread with the user's ids would not do: it would be outside the job's device filter, and `/proc/self` would lead
//! it to the supervisor's descriptors and working directory.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use nix::libc;
use nix::sys::prctl;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, sendmsg, socketpair,
};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork};
use prost::Message;

use crate::os::inheritance;
use crate::reconciler::never_ran;

/// The first byte of each message.
const FILE: u8 = 0;
const DONE: u8 = 1;
const FAILED: u8 = 2;
/// Enough for an ending, whose detail has been cut short.
const MESSAGE_BYTES: usize = 8 << 10;

/// The files that were opened. The caller knows what each position means, and a position may be empty.
pub type Opened = Vec<Option<File>>;

/// Runs `work` in a child that `become_user` has confined. Its only descriptor is a socket, which cannot be opened
/// through `/proc`, and `stderr` if that is given. Call it from a process with one thread.
pub fn run(
    become_user: impl FnOnce() -> io::Result<()>,
    stderr: Option<&File>,
    work: impl FnOnce() -> Result<Opened, v1::Ending>,
) -> Result<Opened, v1::Ending> {
    let fault = |cause: io::Error| never_ran(Cause::NodeFault, format!("cannot act as its user: {cause}"));
    let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .map_err(|cause| fault(cause.into()))?;
    // SAFETY: this process has one thread, so the child may do anything.
    match unsafe { fork() }.map_err(|cause| fault(cause.into()))? {
        ForkResult::Child => {
            let _ = answer(isolate(&theirs, stderr, become_user).map_err(fault).and_then(|()| work()));
            // SAFETY: it runs no destructor, which would close a descriptor that is closed already.
            unsafe { libc::_exit(0) }
        }
        ForkResult::Parent { child } => {
            drop(theirs);
            let answer = receive(ours);
            let _ = waitpid(child, None);
            answer.map_err(fault)?
        }
    }
}

fn isolate(socket: &OwnedFd, stderr: Option<&File>, become_user: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    dup2_stdin(socket)?;
    dup2_stdout(socket)?;
    dup2_stderr(stderr.map_or(socket.as_fd(), AsFd::as_fd))?;
    std::env::set_current_dir("/")?;
    become_user()?;
    inheritance::keep_only(&[]).map_err(io::Error::other)?;
    Ok(prctl::set_dumpable(false)?)
}

fn answer(outcome: Result<Opened, v1::Ending>) -> nix::Result<()> {
    let send = |kind: u8, body: &[u8], file: Option<BorrowedFd>| {
        let descriptors = Vec::from_iter(file.map(|file| file.as_raw_fd()));
        let rights = Vec::from_iter(file.map(|_| ControlMessage::ScmRights(&descriptors)));
        let parts = [IoSlice::new(std::slice::from_ref(&kind)), IoSlice::new(body)];
        sendmsg::<()>(libc::STDIN_FILENO, &parts, &rights, MsgFlags::empty(), None).map(drop)
    };
    match outcome {
        Ok(files) => {
            files.iter().try_for_each(|file| send(FILE, &[], file.as_ref().map(AsFd::as_fd)))?;
            send(DONE, &[], None)
        }
        Err(mut ending) => {
            ending.sanitize();
            send(FAILED, &ending.encode_to_vec(), None)
        }
    }
}

fn receive(socket: OwnedFd) -> io::Result<Result<Opened, v1::Ending>> {
    let mut files = Vec::new();
    loop {
        let (mut bytes, mut control) = ([0; MESSAGE_BYTES], nix::cmsg_space!(RawFd));
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let file = message.cmsgs()?.find_map(|control| match control {
            // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
            ControlMessageOwned::ScmRights(passed) => passed.first().map(|&raw| unsafe { File::from_raw_fd(raw) }),
            _ => None,
        });
        let count = message.bytes;
        match bytes[..count].split_first() {
            Some((&FILE, _)) => files.push(file),
            Some((&DONE, _)) => return Ok(Ok(files)),
            Some((_, ending)) => return Ok(Err(v1::Ending::decode(ending)?)),
            None => return Ok(Err(never_ran(Cause::BadWork, "the process that opens its files was killed"))),
        }
    }
}
