//! Makes one daemon's disk, clock and connections fail, through the preload library in `tests/preload`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::Daemon;

/// What a power cut leaves where unsynced bytes were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnsyncedTail {
    Cut,
    /// The file's length reached the disk, and its contents did not.
    Zeroed,
}

pub struct HostFaults {
    control: PathBuf,
    data: PathBuf,
}

pub fn preload_library() -> PathBuf {
    let library = std::env::current_exe().unwrap().with_file_name("libberth_preload.so");
    assert!(library.exists(), "{} has not been built", library.display());
    library
}

pub fn preload(command: &mut Command) -> &mut Command {
    command.env("LD_PRELOAD", preload_library())
}

impl HostFaults {
    /// Takes control of a daemon's disk and clock. Call it before the daemon's first start.
    pub fn attach(daemon: &mut Daemon) -> Self {
        let control = daemon.data.with_extension("control");
        fs::create_dir_all(control.join("synced")).unwrap();
        preload(&mut daemon.command).env("BERTH_PRELOAD_CONTROL", &control);
        Self { control, data: daemon.data.clone() }
    }

    fn set(&self, name: &str, value: i64) {
        let partial = self.control.join("partial");
        fs::write(&partial, value.to_string()).unwrap();
        fs::rename(partial, self.control.join(name)).unwrap();
    }

    pub fn shift_clock(&self, seconds: i64) {
        self.set("clock-shift-s", seconds);
    }

    pub fn shift_boot_clock(&self, seconds: i64) {
        self.set("boot-clock-shift-s", seconds);
    }

    /// Makes the daemon see another boot id at its next start.
    pub fn reboot(&self) {
        self.set("boot-id", fastrand::i64(..));
    }

    pub fn set_clock_synchronised(&self, synchronised: bool) {
        self.set("clock-synchronised", synchronised.into());
    }

    pub fn delay_syncs(&self, milliseconds: i64) {
        self.set("sync-delay-ms", milliseconds);
    }

    pub fn delayed_syncs(&self) -> u64 {
        fs::metadata(self.control.join("delayed")).map_or(0, |file| file.len() / 8)
    }

    /// Connections that are open already stay so.
    pub fn refuse_connections_to(&self, host: Option<Ipv4Addr>) {
        self.set("refused-host", host.map_or(0, |host| host.to_bits().into()));
    }

    pub fn refusals(&self) -> u64 {
        fs::metadata(self.control.join("refused")).map_or(0, |file| file.len() / 8)
    }

    pub fn fill_disk(&self, full: bool) {
        self.set("full", full.into());
    }

    /// Drops what the dead daemon had not synced, and returns how many bytes of write-ahead log that was.
    pub fn lose_unsynced(&self, tail: UnsyncedTail) -> u64 {
        let mut dropped = 0;
        for path in files_under(&self.data) {
            let file = File::options().write(true).open(&path).unwrap();
            let (inode, length) = file.metadata().map(|found| (found.ino(), found.len())).unwrap();
            let record = fs::read(self.control.join(format!("synced/{inode}"))).unwrap_or_default();
            let synced = record.as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes)).max();
            let kept = synced.unwrap_or(0).min(length);
            file.set_len(kept).unwrap();
            if let UnsyncedTail::Zeroed = tail {
                file.set_len(length).unwrap();
            }
            if path.extension().is_some_and(|extension| extension == "log") {
                dropped += length - kept;
            }
        }
        dropped
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
