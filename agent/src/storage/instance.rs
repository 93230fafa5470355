//! Tells a restart of the agent from a reboot or a copy of its data folder.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use crate::os::clock;

/// A restored ledger can name an instance from this many reboots ago.
const MAX_EARLIER: usize = 64;

/// One data folder in one boot. Its lock lets only one agent run at a time, so its records are sure to cover every
/// launch.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Instance {
    pub id: String,
    /// The ids of the instances that it came from, the latest first.
    pub earlier: Vec<String>,
    boot: String,
    /// The lock file's inode and creation time, which differ in any copy.
    folder: String,
}

impl Instance {
    /// Begins a new one unless this is a plain restart. True if the folder was copied within this boot.
    pub fn refresh(&mut self, lock: &File) -> io::Result<bool> {
        let file = lock.metadata()?;
        let created = file.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        let (boot, folder) = (clock::boot_id(), format!("{}:{}", file.ino(), created.unwrap_or_default().as_nanos()));
        let is_same_boot = !self.id.is_empty() && boot == self.boot;
        if is_same_boot && folder == self.folder {
            return Ok(false);
        }
        let earlier = std::iter::once(&self.id).chain(&self.earlier).filter(|id| !id.is_empty()).take(MAX_EARLIER);
        *self = Self { id: uuid::Uuid::new_v4().to_string(), earlier: earlier.cloned().collect(), boot, folder };
        Ok(is_same_boot)
    }
}
