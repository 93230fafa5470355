//! Takes input from clients, by way of the agent and a socket, and passes it to a step's tasks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use berth_proto::v1;
use berth_proto::v1::input::Content;
use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::pty::Winsize;

use crate::os::{files, frames};

/// Once a task has this much unread, clients that send data are made to wait.
const MAX_PENDING_BYTES: usize = 256 << 10;
const MAX_CLIENTS: usize = 64;
const MAX_REMEMBERED_CLIENTS: usize = 4096;
/// Ctrl-D.
const END_OF_FILE: u8 = 4;

#[derive(Default)]
pub struct Input {
    listener: Option<UnixListener>,
    clients: Vec<Client>,
    /// The last sequence number taken from each client, so that one that reconnects repeats nothing.
    taken: BTreeMap<u64, u64>,
    task_inputs: Vec<TaskInput>,
    terminal: Option<File>,
    mid_line: bool,
    closed: bool,
}

/// A signal that a client has sent.
pub struct SentSignal {
    pub number: u32,
    /// It is for each task's process group, and not for the task alone.
    pub to_groups: bool,
}

struct Client {
    socket: UnixStream,
    unread: Vec<u8>,
    /// Its last message was data, so its next may be too.
    sends_data: bool,
}

/// One task's standard input.
struct TaskInput {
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
        files::set_nonblocking(&descriptor)?;
        self.task_inputs.push(TaskInput { file: descriptor.into(), pending: Vec::new() });
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.task_inputs.iter().any(|task_input| task_input.pending.len() >= MAX_PENDING_BYTES)
    }

    /// What to wait for before [`serve`](Self::serve) has more to do.
    pub fn events(&self) -> Vec<PollFd<'_>> {
        let is_full = self.is_full();
        let clients = self.clients.iter().filter(|it| !(is_full && it.sends_data)).map(|it| it.socket.as_fd());
        let listener = self.listener.iter().filter(|_| self.clients.len() < MAX_CLIENTS).map(AsFd::as_fd);
        let blocked = self.task_inputs.iter().filter(|task_input| !task_input.pending.is_empty());
        let blocked = blocked.map(|task_input| PollFd::new(task_input.file.as_fd(), PollFlags::POLLOUT));
        clients.chain(listener).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(blocked).collect()
    }

    /// Moves what it can without blocking, and returns the signals that clients have sent.
    pub fn serve(&mut self) -> Vec<SentSignal> {
        let mut clients = std::mem::take(&mut self.clients);
        while clients.len() < MAX_CLIENTS
            && let Some(Ok((mut socket, _))) = self.listener.as_ref().map(UnixListener::accept)
        {
            if socket.set_nonblocking(true).and_then(|()| socket.write_all(&self.receipt(0))).is_ok() {
                clients.push(Client { socket, unread: Vec::new(), sends_data: false });
            }
        }
        let mut signals = Vec::new();
        clients.retain_mut(|client| self.read_from(client, &mut signals).is_ok());
        self.clients = clients;
        self.task_inputs
            .retain_mut(|task_input| task_input.write().is_ok() && !(self.closed && task_input.pending.is_empty()));
        signals
    }

    fn receipt(&self, sequence: u64) -> Vec<u8> {
        let (terminal, reads) = (self.has_terminal(), !self.task_inputs.is_empty());
        frames::encode(&v1::InputReceipt { sequence, terminal, reads, ended: false })
    }

    fn read_from(&mut self, client: &mut Client, signals: &mut Vec<SentSignal>) -> io::Result<()> {
        if self.is_full() && client.sends_data {
            return Ok(());
        }
        let mut buffer = [0; 64 << 10];
        match client.socket.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => client.unread.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
        let mut last = None;
        while let Some(input) = frames::take_first::<v1::Input>(&mut client.unread)? {
            client.sends_data = matches!(input.content, Some(Content::Data(_)));
            last = Some(input.sequence);
            if self.taken.len() > MAX_REMEMBERED_CLIENTS {
                self.taken.pop_first();
            }
            let taken = self.taken.entry(input.writer).or_default();
            if input.sequence > *taken {
                *taken = input.sequence;
                signals.extend(input.content.and_then(|content| self.take(content)));
            }
        }
        last.map_or(Ok(()), |sequence| client.socket.write_all(&self.receipt(sequence)))
    }

    fn take(&mut self, content: Content) -> Option<SentSignal> {
        match content {
            Content::Signal(number) => return Some(SentSignal { number, to_groups: true }),
            Content::TaskSignal(number) => return Some(SentSignal { number, to_groups: false }),
            Content::Resize(size) => self.terminal.iter().for_each(|terminal| resize(terminal, size)),
            Content::Data(bytes) => {
                self.mid_line = bytes.last().map_or(self.mid_line, |last| !b"\r\n".contains(last));
                self.task_inputs.iter_mut().for_each(|task_input| task_input.pending.extend_from_slice(&bytes));
            }
            // A terminal's input is ended by Ctrl-D. In the middle of a line it takes two, because the first only hands
            // over what has been typed.
            Content::Close(_) if self.has_terminal() => {
                self.take(Content::Data(vec![END_OF_FILE; 1 + usize::from(self.mid_line)]));
            }
            Content::Close(_) => self.closed = true,
        }
        None
    }
}

impl TaskInput {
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
