//! A step's streamed output on disk: one writer, and any number of readers in another process.
//!
//! An offset counts the bytes of both streams in the order written. The spool is a folder of segments, each named for
//! its first offset and made of frames: a header word with a length and a stream, then that many bytes.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use berth_proto::v1;
use berth_proto::v1::output::Content;

use crate::Error;
use crate::os::disk;
use crate::os::files::{self, Durability};

/// The writer stays at most this far ahead of the furthest reader, and at least this much is kept behind that reader.
const WINDOW_BYTES: u64 = 64 << 20;
/// On a disk with less than this free, the window shrinks, so that jobs wait for their readers and do not fill it.
const RESERVE_BYTES: u64 = 1 << 30;
/// A shrunken window is this many times smaller.
const SHRINKAGE: u64 = 64;
const SEGMENTS_IN_WINDOW: u64 = 32;
pub const MAX_FRAME_BYTES: usize = 128 << 10;
const HEADER_BYTES: usize = 4;
const STDERR_FLAG: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
    /// While this file exists, the window shrinks as it does on a disk that is nearly full.
    throttle: PathBuf,
    pub window: u64,
    pub reserve: u64,
}

impl Spool {
    pub fn at(folder: PathBuf, throttle: PathBuf) -> Self {
        Self { folder, throttle, window: WINDOW_BYTES, reserve: RESERVE_BYTES }
    }

    fn window_now(&self) -> u64 {
        let space = disk::space(&self.folder);
        let is_short = space.as_ref().is_some_and(|disk| disk.free < self.reserve) || self.throttle.exists();
        let window = if is_short { self.window / SHRINKAGE } else { self.window };
        // What is kept on both sides of the reader must fit on a small disk, or the writer would wait for ever.
        space.map_or(window, |disk| window.min(disk.total / SEGMENTS_IN_WINDOW))
    }

    /// Removes the segments that end at or before `offset`, but never the last. Returns how many.
    pub fn drop_before(&self, offset: u64) -> io::Result<usize> {
        let starts = self.segment_starts()?;
        let old: Vec<_> = starts.windows(2).take_while(|pair| pair[1] <= offset).map(|pair| pair[0]).collect();
        old.iter().try_for_each(|&start| fs::remove_file(self.segment(start))).map(|()| old.len())
    }

    pub fn create(self) -> Result<Writer, Error> {
        files::make_folder(&self.folder, Durability::SurvivesRestart)?;
        // The file takes its room now, so that readers can still confirm, and thereby free room, once the disk is full.
        let progress = self.progress().and_then(|file| file.write_all_at(&[0; 8], 0).map(|()| file));
        let progress = progress.map_err(Error::file("write in", &self.folder))?;
        Ok(Writer { spool: self, progress, segment: None, unwritten: VecDeque::new(), written: 0, sent: 0 })
    }

    pub fn read_from(self, offset: u64) -> Reader {
        Reader { spool: self, offset, cursor: None }
    }

    /// Holds the furthest offset that any reader has been sent.
    fn progress(&self) -> io::Result<File> {
        files::private_file().open(self.folder.join("sent"))
    }

    fn segment(&self, start: u64) -> PathBuf {
        self.folder.join(start.to_string())
    }

    fn segment_starts(&self) -> io::Result<Vec<u64>> {
        let paths = files::entries(&self.folder).map_err(io::Error::other)?;
        let mut starts: Vec<_> = paths.iter().filter_map(|path| files::number_in_name(path, "")).collect();
        starts.sort_unstable();
        Ok(starts)
    }
}

fn furthest_sent(progress: &File) -> u64 {
    let mut bytes = [0; 8];
    progress.read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_le_bytes(bytes))
}

pub struct Writer {
    spool: Spool,
    progress: File,
    segment: Option<Segment>,
    /// Frames that the disk has not taken yet.
    unwritten: VecDeque<Vec<u8>>,
    written: u64,
    sent: u64,
}

struct Segment {
    file: File,
    /// The bytes of the frames that have been written whole.
    length: u64,
    /// The offset in the output at which the next segment begins.
    full_at: u64,
}

impl Writer {
    /// While this is false, take no more from the tasks.
    pub fn has_room(&mut self) -> bool {
        let window = self.spool.window_now();
        if self.written >= self.sent + window {
            self.sent = furthest_sent(&self.progress);
        }
        self.unwritten.is_empty() && self.written < self.sent + window
    }

    /// After an error, what is left waits for [`flush`](Self::flush).
    pub fn append(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        for body in bytes.chunks(MAX_FRAME_BYTES) {
            let header = body.len() as u32 | if stream == Stream::Stderr { STDERR_FLAG } else { 0 };
            self.unwritten.push_back([&header.to_le_bytes(), body].concat());
        }
        self.flush()
    }

    /// A frame that was written in part is written again in the same place, and readers wait for the whole of it.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(frame) = self.unwritten.front() {
            let segment = match &mut self.segment {
                Some(current) if self.written < current.full_at => current,
                other => other.insert(Segment {
                    file: files::private_file().open(self.spool.segment(self.written))?,
                    length: 0,
                    full_at: self.written + self.spool.window_now() / SEGMENTS_IN_WINDOW,
                }),
            };
            segment.file.write_all_at(frame, segment.length)?;
            segment.length += frame.len() as u64;
            self.written += (frame.len() - HEADER_BYTES) as u64;
            self.unwritten.pop_front();
        }
        Ok(())
    }

    pub fn written(&self) -> u64 {
        self.written
    }
}

pub struct Reader {
    spool: Spool,
    offset: u64,
    cursor: Option<Cursor>,
}

/// The next frame of an open segment.
struct Cursor {
    file: File,
    start: u64,
    position: u64,
    offset: u64,
}

impl Reader {
    /// The next pieces of output. An empty list means that there is no more for now.
    pub fn next(&mut self) -> io::Result<Vec<v1::Output>> {
        let mut pieces = Vec::new();
        loop {
            self.read_segment(&mut pieces)?;
            if !pieces.is_empty() {
                return Ok(pieces);
            }
            let current = self.cursor.as_ref().map(|cursor| cursor.start);
            let later: Vec<_> =
                self.spool.segment_starts()?.into_iter().filter(|&start| Some(start) > current).collect();
            let Some(&start) = later.iter().rfind(|&&start| start <= self.offset).or(later.first()) else {
                return Ok(pieces);
            };
            // The writer may have added to this segment just before it began the next.
            self.read_segment(&mut pieces)?;
            if !pieces.is_empty() {
                return Ok(pieces);
            }
            let Some(file) = files::if_present(File::open(self.spool.segment(start)))? else { continue };
            self.cursor = Some(Cursor { file, start, position: 0, offset: start });
            if start > self.offset {
                pieces.push(v1::Output { offset: start, content: Some(Content::Dropped(start - self.offset)) });
                self.offset = start;
            }
        }
    }

    /// Reads on until it has some output or the segment has no more. A frame still being written is left for later.
    fn read_segment(&mut self, pieces: &mut Vec<v1::Output>) -> io::Result<()> {
        let Some(cursor) = &mut self.cursor else { return Ok(()) };
        loop {
            let mut block = Vec::new();
            cursor.file.seek(SeekFrom::Start(cursor.position))?;
            (&cursor.file).take(2 * MAX_FRAME_BYTES as u64).read_to_end(&mut block)?;
            let mut rest = block.as_slice();
            while let Some((stream, frame, after)) = split_frame(rest) {
                let seen = self.offset.saturating_sub(cursor.offset);
                cursor.offset += frame.len() as u64;
                cursor.position += (HEADER_BYTES + frame.len()) as u64;
                if cursor.offset > self.offset {
                    self.offset = cursor.offset;
                    add(pieces, stream, &frame[seen as usize..], self.offset);
                }
                rest = after;
            }
            if !pieces.is_empty() || rest.len() == block.len() {
                return Ok(());
            }
        }
    }

    /// Says that all read so far has been sent. That makes room for the writer, and lets older output go.
    pub fn confirm(&self) -> io::Result<()> {
        // The cursor counts, and not `self.offset`, which a client may have set to any number.
        let sent = self.cursor.as_ref().map_or(0, |cursor| cursor.offset);
        let progress = self.spool.progress()?;
        progress.lock()?;
        if sent <= furthest_sent(&progress) {
            return Ok(());
        }
        progress.write_all_at(&sent.to_le_bytes(), 0)?;
        self.spool.drop_before(sent.saturating_sub(self.spool.window_now())).map(drop)
    }
}

fn split_frame(bytes: &[u8]) -> Option<(Stream, &[u8], &[u8])> {
    let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    let header = u32::from_le_bytes(*header);
    let (frame, after) = rest.split_at_checked((header & !STDERR_FLAG) as usize)?;
    Some((if header & STDERR_FLAG == 0 { Stream::Stdout } else { Stream::Stderr }, frame, after))
}

/// Appends to the last piece if that is of the same stream.
fn add(pieces: &mut Vec<v1::Output>, stream: Stream, bytes: &[u8], offset: u64) {
    match (pieces.last_mut(), stream) {
        (Some(v1::Output { offset: end, content: Some(Content::Stdout(last)) }), Stream::Stdout)
        | (Some(v1::Output { offset: end, content: Some(Content::Stderr(last)) }), Stream::Stderr) => {
            last.extend_from_slice(bytes);
            *end = offset;
        }
        (_, Stream::Stdout) => pieces.push(v1::Output { offset, content: Some(Content::Stdout(bytes.into())) }),
        (_, Stream::Stderr) => pieces.push(v1::Output { offset, content: Some(Content::Stderr(bytes.into())) }),
    }
}
