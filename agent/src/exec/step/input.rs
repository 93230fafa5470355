//! From writers, through the agent and a socket, to a step's standard input, terminal and signals.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use berth_proto::v1;
use berth_proto::v1::input::Content;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::pty::Winsize;
use prost::Message;

use crate::os::{files, frames};

/// Past this much that a task has not read, writers of more are made to wait.
const MAX_PENDING_BYTES: usize = 256 << 10;
const MAX_WRITERS: usize = 64;
const MAX_REMEMBERED_WRITERS: usize = 4096;
const END_OF_FILE: u8 = 4;

#[derive(Default)]
pub struct Input {
    listener: Option<UnixListener>,
    writers: Vec<Writer>,
    /// The last sequence taken from each writer, so that one who comes back repeats nothing.
    taken: BTreeMap<u64, u64>,
    readers: Vec<Reader>,
    terminal: Option<File>,
    mid_line: bool,
    closed: bool,
}

struct Writer {
    socket: UnixStream,
    unread: Vec<u8>,
    /// Its last message was data, so its next may be too.
    sends_data: bool,
}

/// One task's standard input.
struct Reader {
    file: File,
    pending: Vec<u8>,
}

impl Input {
    pub fn listen(&mut self, path: &Path) -> io::Result<()> {
        let listener = files::with_short_path(path, |path| UnixListener::bind(path))?;
        listener.set_nonblocking(true).map(|()| self.listener = Some(listener))
    }

    /// Gives the end that a task reads.
    pub fn pipe(&mut self) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        self.feed(writer.into()).map(|()| reader.into())
    }

    pub fn set_terminal(&mut self, master: &OwnedFd) -> io::Result<()> {
        self.terminal = Some(master.try_clone()?.into());
        self.feed(master.try_clone()?)
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    fn feed(&mut self, descriptor: OwnedFd) -> io::Result<()> {
        fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.readers.push(Reader { file: descriptor.into(), pending: Vec::new() });
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.readers.iter().any(|reader| reader.pending.len() >= MAX_PENDING_BYTES)
    }

    /// What to wait for before [`serve`](Self::serve) has more to do.
    pub fn events(&self) -> Vec<PollFd<'_>> {
        let is_full = self.is_full();
        let writers = self.writers.iter().filter(|it| !(is_full && it.sends_data)).map(|it| it.socket.as_fd());
        let listener = self.listener.iter().filter(|_| self.writers.len() < MAX_WRITERS).map(AsFd::as_fd);
        let blocked = self.readers.iter().filter(|reader| !reader.pending.is_empty());
        let blocked = blocked.map(|reader| PollFd::new(reader.file.as_fd(), PollFlags::POLLOUT));
        writers.chain(listener).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(blocked).collect()
    }

    /// Never blocks. Gives the signals that were sent, and whether each is for process groups.
    pub fn serve(&mut self) -> Vec<(u32, bool)> {
        let mut writers = std::mem::take(&mut self.writers);
        while writers.len() < MAX_WRITERS
            && let Some(Ok((mut socket, _))) = self.listener.as_ref().map(UnixListener::accept)
        {
            if socket.set_nonblocking(true).and_then(|()| socket.write_all(&self.receipt(0))).is_ok() {
                writers.push(Writer { socket, unread: Vec::new(), sends_data: false });
            }
        }
        let mut signals = Vec::new();
        writers.retain_mut(|writer| self.read_from(writer, &mut signals).is_ok());
        self.writers = writers;
        self.readers.retain_mut(|reader| reader.write().is_ok() && !(self.closed && reader.pending.is_empty()));
        signals
    }

    fn receipt(&self, sequence: u64) -> Vec<u8> {
        let (terminal, reads) = (self.has_terminal(), !self.readers.is_empty());
        frames::frame(&v1::InputReceipt { sequence, terminal, reads, ended: false })
    }

    fn read_from(&mut self, writer: &mut Writer, signals: &mut Vec<(u32, bool)>) -> io::Result<()> {
        if self.is_full() && writer.sends_data {
            return Ok(());
        }
        let mut buffer = [0; 64 << 10];
        match writer.socket.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => writer.unread.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
        let mut last = None;
        while let Some((length, rest)) = writer.unread.split_first_chunk()
            && let Some(frame) = rest.get(..u32::from_le_bytes(*length) as usize)
        {
            let (input, used) = (v1::Input::decode(frame)?, length.len() + frame.len());
            writer.unread.drain(..used);
            (writer.sends_data, last) = (matches!(input.content, Some(Content::Data(_))), Some(input.sequence));
            if self.taken.len() > MAX_REMEMBERED_WRITERS {
                self.taken.pop_first();
            }
            let taken = self.taken.entry(input.writer).or_default();
            if input.sequence > *taken {
                *taken = input.sequence;
                signals.extend(input.content.and_then(|content| self.take(content)));
            }
        }
        last.map_or(Ok(()), |sequence| writer.socket.write_all(&self.receipt(sequence)))
    }

    fn take(&mut self, content: Content) -> Option<(u32, bool)> {
        match content {
            Content::Signal(signal) => return Some((signal, true)),
            Content::TaskSignal(signal) => return Some((signal, false)),
            Content::Resize(size) => self.terminal.iter().for_each(|terminal| resize(terminal, size)),
            Content::Data(bytes) => {
                self.mid_line = bytes.last().map_or(self.mid_line, |last| !b"\r\n".contains(last));
                self.readers.iter_mut().for_each(|reader| reader.pending.extend_from_slice(&bytes));
            }
            // A terminal has no end but the character that stands for one. In the middle of a line, the first only
            // hands over what has been typed.
            Content::Close(_) if self.has_terminal() => {
                self.take(Content::Data(vec![END_OF_FILE; 1 + usize::from(self.mid_line)]));
            }
            Content::Close(_) => self.closed = true,
        }
        None
    }
}

impl Reader {
    /// Fails once the task has closed its end.
    fn write(&mut self) -> io::Result<()> {
        match self.file.write(&self.pending) {
            Ok(count) => drop(self.pending.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub fn window(size: v1::TerminalSize) -> Winsize {
    let short = |count: u32| count.try_into().unwrap_or(u16::MAX);
    Winsize { ws_row: short(size.rows), ws_col: short(size.columns), ws_xpixel: 0, ws_ypixel: 0 }
}

fn resize(terminal: &File, size: v1::TerminalSize) {
    // SAFETY: this request reads a `Winsize`.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) };
}
