//! One open lock file, and the record of its holder that is written in it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use super::holder::LockHolder;
use crate::os::processes::ProcessMark;
use crate::reconciler::LockOwner;

/// The lock is held for as long as any process has this descriptor. The file names its last holder, unless that one
/// left cleanly.
#[derive(Debug)]
pub struct GpuLock(pub File);

impl GpuLock {
    pub fn write_holder(&self, holder: LockHolder) -> io::Result<()> {
        let LockOwner { allocation, within } = holder.owner;
        self.0.write_all_at([holder.mark.0, allocation, within].map(u64::to_le_bytes).as_flattened(), 0)
    }

    /// Erases the holder, which spares the next one a search for its processes.
    pub fn release_clean(self) {
        let _ = self.0.set_len(0);
    }

    pub fn read_holder(&self) -> Option<LockHolder> {
        let word = |offset| {
            let mut bytes = [0; 8];
            self.0.read_exact_at(&mut bytes, offset).ok().map(|()| u64::from_le_bytes(bytes))
        };
        let owner = LockOwner { allocation: word(8).unwrap_or_default(), within: word(16).unwrap_or_default() };
        Some(LockHolder { mark: ProcessMark(word(0)?), owner })
    }
}

/// Reads who holds a lock, without taking it.
pub fn read_holder_at(path: &Path) -> Option<LockHolder> {
    GpuLock(OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path).ok()?).read_holder()
}
