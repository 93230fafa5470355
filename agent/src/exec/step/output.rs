//! Copies the tasks' output from their pipes into the step's spool.

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

use crate::exec::protocol::Notification;
use crate::os::{clock, files};
use crate::storage::spool::{Stream, Writer};

const READ_BYTES: usize = 64 << 10;
/// Linux lets a pipe grow to 1 MiB. A process outside the job that keeps filling one must not hold up the ending.
const MAX_READS_TO_DRAIN: usize = 32;
/// How long the start of a line waits for its end, when other tasks could write in between.
const LINE_TIMEOUT: Duration = Duration::from_millis(200);
/// How often a full spool is checked for room.
pub const FULL_INTERVAL: Duration = Duration::from_millis(20);

/// A step's output pipes. A batch script writes straight to its files, and has neither a spool nor pipes.
#[derive(Default)]
pub struct Streams {
    spool: Option<Writer>,
    keep_lines_whole: bool,
    pipes: Vec<Pipe>,
    /// The prefix for each line of the pipes that are made from now on.
    pub label: String,
}

struct Pipe {
    reader: File,
    /// What is typed there is echoed at once, and not held for the end of its line.
    is_terminal: bool,
    stream: Stream,
    open: bool,
    /// The start of a line that waits for its end.
    held: Vec<u8>,
    held_until: Duration,
    label: String,
    mid_line: bool,
}

impl Streams {
    pub fn spooled(spool: Writer, tasks: u32) -> Self {
        Self { spool: Some(spool), keep_lines_whole: tasks > 1, ..Self::default() }
    }

    pub fn pipe(&mut self, stream: Stream) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.add(reader.into(), stream, false).map(|()| writer)
    }

    pub fn add_terminal(&mut self, master: OwnedFd) -> io::Result<()> {
        self.add(master, Stream::Stdout, true)
    }

    fn add(&mut self, reader: OwnedFd, stream: Stream, is_terminal: bool) -> io::Result<()> {
        files::set_nonblocking(&reader)?;
        let (reader, held, label) = (reader.into(), Vec::new(), self.label.clone());
        self.pipes.push(Pipe {
            reader,
            is_terminal,
            stream,
            open: true,
            held,
            held_until: Duration::MAX,
            label,
            mid_line: false,
        });
        Ok(())
    }

    /// Waits for output, for `others` or until `wake`, and spools what has come. A full spool leaves tasks blocked.
    pub fn pump(&mut self, others: Vec<PollFd>, wake: Duration) {
        let _ = self.flush();
        let full = self.spool.as_mut().is_some_and(|spool| !spool.has_room());
        let (pipes, due) = if full {
            (&[][..], clock::since_boot() + FULL_INTERVAL)
        } else {
            (&self.pipes[..], self.pipes.iter().map(|pipe| pipe.held_until).min().unwrap_or(Duration::MAX))
        };
        let own = pipes.iter().map(|pipe| PollFd::new(pipe.reader.as_fd(), PollFlags::POLLIN));
        let mut events: Vec<_> = own.chain(others).collect();
        let _ = poll(&mut events, clock::poll_timeout(wake.min(due)));
        let ready: Vec<_> = events[..pipes.len()].iter().map(|event| event.any() == Some(true)).collect();
        self.spool_each(&ready, 1, self.keep_lines_whole);
    }

    /// Spools all that dead tasks have left in their pipes, even past the spool's cap.
    pub fn drain(&mut self) {
        self.spool_each(&vec![true; self.pipes.len()], MAX_READS_TO_DRAIN, false);
    }

    /// Adds a line of Berth's own to the standard error.
    pub fn write_error(&mut self, line: &str) {
        let _ = self.write(|spool| spool.append(Stream::Stderr, line.as_bytes()));
    }

    /// Fails while the disk does not take all that has been spooled.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write(Writer::flush)
    }

    fn write(&mut self, write: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
        let Some(spool) = &mut self.spool else { return Ok(()) };
        let before = spool.written();
        let result = write(spool);
        if spool.written() > before {
            Notification::Output.send();
        }
        result
    }

    fn spool_each(&mut self, ready: &[bool], reads: usize, keep_lines_whole: bool) {
        let now = clock::since_boot();
        let mut pipes = std::mem::take(&mut self.pipes);
        for (pipe, &ready) in pipes.iter_mut().zip(ready) {
            if ready {
                pipe.fill(reads);
            }
            let bytes = pipe.take(now, keep_lines_whole);
            // What the disk does not take waits in the writer, which then has no room.
            let _ = self.write(|spool| spool.append(pipe.stream, &bytes));
        }
        pipes.retain(|pipe| pipe.open);
        self.pipes = pipes;
    }
}

impl Pipe {
    fn fill(&mut self, reads: usize) {
        let mut buffer = [0; READ_BYTES];
        for _ in 0..reads {
            match self.reader.read(&mut buffer) {
                Ok(0) => return self.open = false,
                Ok(count) => self.held.extend_from_slice(&buffer[..count]),
                // A terminal returns an error, and not the end of the file, once its last process has gone.
                Err(error) => return self.open = error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    /// Returns what is ready to be spooled. With `keep_lines_whole`, an unfinished line is held back for a short time.
    fn take(&mut self, now: Duration, keep_lines_whole: bool) -> Vec<u8> {
        let whole_lines = self.held.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let waited_enough = whole_lines == 0 && now >= self.held_until;
        let may_hold = keep_lines_whole && !self.is_terminal && self.open;
        let keep_rest = may_hold && !waited_enough && self.held.len() - whole_lines < READ_BYTES;
        let rest = if keep_rest { self.held.split_off(whole_lines) } else { Vec::new() };
        let taken = std::mem::replace(&mut self.held, rest);
        if self.held.is_empty() {
            self.held_until = Duration::MAX;
        } else if !taken.is_empty() || self.held_until == Duration::MAX {
            self.held_until = now + LINE_TIMEOUT;
        }
        if self.label.is_empty() { taken } else { self.labelled(&taken) }
    }

    fn labelled(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut labelled = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.mid_line, !line.ends_with(b"\n")) {
                labelled.extend(self.label.bytes());
            }
            labelled.extend(line);
        }
        labelled
    }
}
