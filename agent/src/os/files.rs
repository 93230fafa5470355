//! Private files that are replaced in one step.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use prost::Message;

use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// Enough for what only living processes read.
    SurvivesRestart,
    SurvivesPowerCut,
}

/// Opens for reading and writing, and makes the file if it is missing.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub fn make_folder(path: &Path, survives: Durability) -> Result<(), Error> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Ok(()) if survives == Durability::SurvivesPowerCut => sync_parent(path),
        made => made,
    }
    .map_err(Error::at("make", path))
}

pub fn replace(path: &Path, content: &[u8], survives: Durability) -> Result<(), Error> {
    let partial = partial(path);
    let write = || {
        // It is not emptied first, which would give up the room that `reserve` took.
        let mut file = private().open(&partial)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        if survives == Durability::SurvivesRestart {
            return fs::rename(&partial, path);
        }
        file.sync_all()?;
        fs::rename(&partial, path)?;
        sync_parent(path)
    };
    write().map_err(Error::at("write", path))
}

/// Takes room on the disk now, so that a small [`replace`] of `path` succeeds even after the disk has filled.
pub fn reserve(path: &Path) -> Result<(), Error> {
    private().open(partial(path)).and_then(|mut file| file.write_all(&[0; 4096])).map_err(Error::at("write", path))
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

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn load<M: Message + Default>(path: &Path) -> Result<Option<M>, Error> {
    let bytes = if_present(fs::read(path)).map_err(Error::at("read", path))?;
    bytes.map(|bytes| M::decode(bytes.as_slice())).transpose().map_err(Error::at("read", path))
}

/// A missing folder has no entries.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let list = || if_present(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    io::Result::map_err(list(), Error::at("list", folder))
}

/// The N of a path that ends in `{prefix}N`.
pub fn numbered<N: std::str::FromStr>(path: &Path, prefix: &str) -> Option<N> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()
}

/// The number that a file of sysfs or of a cgroup holds.
pub fn number<N: std::str::FromStr>(path: &Path) -> Option<N> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number after `key` in a text of `key number` lines.
pub fn keyed(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

/// A socket's address holds only 107 bytes, so its folder is named by a descriptor.
pub fn with_short_path<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    work(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(path.file_name().unwrap_or_default()))
}
