//! Helpers for files: private ones that are replaced in one step, and the small text files of sysfs and cgroups.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use prost::Message;

use crate::Error;

/// What a write must survive. Only the second kind waits for the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// A restart of the agent. That is enough for what only this boot's processes read.
    SurvivesRestart,
    SurvivesPowerCut,
}

/// Options that open a file for reading and writing. If it is missing, it is made for its owner alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub fn make_folder(path: &Path, durability: Durability) -> Result<(), Error> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Ok(()) if durability == Durability::SurvivesPowerCut => sync_parent(path),
        made => made,
    }
    .map_err(Error::file("make", path))
}

/// Writes a temporary file and renames it, so that a reader sees either the old content or the new.
pub fn replace(path: &Path, content: &[u8], durability: Durability) -> Result<(), Error> {
    let partial = partial(path);
    let write = || {
        // The file is not truncated first, because that would give up the room that `reserve` took.
        let mut file = private_file().open(&partial)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        if durability == Durability::SurvivesRestart {
            return fs::rename(&partial, path);
        }
        file.sync_all()?;
        fs::rename(&partial, path)?;
        sync_parent(path)
    };
    write().map_err(Error::file("write", path))
}

/// Takes room on the disk now, so that a small [`replace`] of `path` succeeds even after the disk has filled.
pub fn reserve(path: &Path) -> Result<(), Error> {
    private_file()
        .open(partial(path))
        .and_then(|mut file| file.write_all(&[0; 4096]))
        .map_err(Error::file("write", path))
}

fn partial(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// Removes a file, a link or a whole folder, if it is there.
pub fn remove_all(path: &Path) -> io::Result<()> {
    if_present(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reads a protobuf message. `None` if the file is missing.
pub fn load<M: Message + Default>(path: &Path) -> Result<Option<M>, Error> {
    let Some(bytes) = if_present(fs::read(path)).map_err(Error::file("read", path))? else { return Ok(None) };
    M::decode(bytes.as_slice()).map(Some).map_err(Error::file("read", path))
}

/// Like [`load`], for a file that must be there.
pub fn load_required<M: Message + Default>(path: &Path) -> Result<M, Error> {
    load(path)?.ok_or_else(|| Error::file("read", path)(ErrorKind::NotFound))
}

pub fn store(path: &Path, message: &impl Message, durability: Durability) -> Result<(), Error> {
    replace(path, &message.encode_to_vec(), durability)
}

pub fn remove_if_present(path: &Path) -> Result<(), Error> {
    if_present(fs::remove_file(path)).map(drop).map_err(Error::file("remove", path))
}

/// A missing folder has no entries.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let list = || if_present(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    io::Result::map_err(list(), Error::file("list", folder))
}

/// The N of a path that ends in `{prefix}N`.
pub fn number_in_name<N: std::str::FromStr>(path: &Path, prefix: &str) -> Option<N> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()
}

/// The number that a file of sysfs or of a cgroup holds.
pub fn read_number<N: std::str::FromStr>(path: &Path) -> Option<N> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number after `key` in a text of `key number` lines.
pub fn number_after_key(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

/// A socket's address holds only 107 bytes. This gives `work` a short path to the same file, through a descriptor of
/// its folder.
pub fn with_short_path<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    work(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(path.file_name().unwrap_or_default()))
}

/// Options that open a FIFO for writing, and never wait for its other end.
pub fn fifo_writer() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(OFlag::O_NONBLOCK.bits());
    options
}

pub fn set_nonblocking(descriptor: impl AsFd) -> io::Result<()> {
    fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}
