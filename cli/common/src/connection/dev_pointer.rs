//! Finds a running `berth dev` cluster. Each one holds a lock on a file that gives the path of its client file.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::Result;
use crate::{files, terminal};

/// The client file of the dev cluster that this user has running.
pub fn running_client_file() -> Option<PathBuf> {
    let mut ready = ready_clusters(&pointer_folder().ok()?);
    let count = ready.len();
    let latest = ready.pop()?;
    if count > 1 {
        terminal::warn(format_args!("you have {count} dev clusters running; using the latest, {}", latest.display()));
    }
    Some(latest)
}

pub fn pointer_folder() -> Result<PathBuf> {
    Ok(files::state_folder()?.join("running"))
}

/// The file is removed when this is dropped. After a crash it remains but is unlocked, which marks it as stale.
pub struct DevPointer {
    _file: NamedTempFile,
}

impl DevPointer {
    pub fn publish(folder: &Path, client_file: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // Keep empty files: another cluster has just created one, and is about to lock it.
        for stale in entries(folder).filter(|entry| !entry.is_live && !entry.target.as_os_str().is_empty()) {
            fs::remove_file(stale.path).ok();
        }
        let mut file = tempfile::Builder::new().prefix("dev-").tempfile_in(folder)?;
        file.as_file().lock()?;
        file.write_all(client_file.as_os_str().as_bytes())?;
        Ok(Self { _file: file })
    }
}

/// The client files of the clusters that are running and ready, from the oldest to the newest.
pub fn ready_clusters(folder: &Path) -> Vec<PathBuf> {
    let mut ready: Vec<_> = entries(folder).filter(|entry| entry.is_live && entry.target.is_file()).collect();
    ready.sort_by_key(|entry| entry.written);
    ready.into_iter().map(|entry| entry.target).collect()
}

struct Entry {
    path: PathBuf,
    target: PathBuf,
    written: std::time::SystemTime,
    is_live: bool,
}

fn entries(folder: &Path) -> impl Iterator<Item = Entry> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| {
        let path = entry.ok()?.path();
        // Read before testing the lock. A pointer is locked before it is written, so one with contents and no lock is
        // certainly stale.
        let target = OsString::from_vec(fs::read(&path).ok()?).into();
        let file = File::open(&path).ok()?;
        let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        Some(Entry { target, written: file.metadata().ok()?.modified().ok()?, is_live, path })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_and_ready_clusters_are_found_and_none_disturbs_another() {
        let home = tempfile::tempdir().unwrap();
        let [folder, first, second] = ["running", "first.toml", "second.toml"].map(|name| home.path().join(name));
        assert!(ready_clusters(&folder).is_empty());

        let _first = DevPointer::publish(&folder, &first).unwrap();
        assert!(ready_clusters(&folder).is_empty(), "it has no client file yet");
        fs::write(&first, "").and(fs::write(&second, "")).unwrap();
        fs::write(folder.join("dev-crashed"), second.as_os_str().as_bytes()).unwrap();
        assert_eq!(ready_clusters(&folder), [first.as_path()]);

        let pointer = DevPointer::publish(&folder, &second).unwrap();
        assert_eq!(ready_clusters(&folder).len(), 2);
        assert!(!folder.join("dev-crashed").exists());
        drop(pointer);
        assert_eq!(ready_clusters(&folder), [first]);
    }
}
