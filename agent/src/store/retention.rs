//! How long the output and endings of forgotten attempts stay.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Attempts;
use crate::{Error, files};

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    /// Of all forgotten attempts together. The oldest go first.
    pub bytes: u64,
}

pub const KEPT: Retention = Retention { age: Duration::from_secs(7 * 24 * 3600), bytes: 1 << 30 };

/// A folder is made just before its record, so a new one without a record may not be a forgotten one.
const YOUNGEST_REMOVED: Duration = Duration::from_secs(60);

impl Attempts {
    pub fn prune(&self, keep: Retention, now: SystemTime) -> Result<(), Error> {
        let mut forgotten = Vec::new();
        for folder in self.folders()?.filter(|folder| matches!(folder.record().try_exists(), Ok(false))) {
            // Removing the record was the last change to the folder.
            let since = fs::metadata(&folder.0).and_then(|found| found.modified());
            forgotten.push((Reverse(since.map_err(Error::at("read", &folder.0))?), folder.0));
        }
        forgotten.sort();
        let mut total = 0;
        for (Reverse(since), path) in forgotten {
            total += disk_bytes(&path);
            let age = now.duration_since(since).unwrap_or_default();
            if age > keep.age || total > keep.bytes && age > YOUNGEST_REMOVED {
                fs::remove_dir_all(&path).map_err(Error::at("remove", &path))?;
            }
        }
        self.prune_results(now)?;
        self.thin_ended_steps(keep, now)
    }

    /// A long job may run any number of steps. Past the same bound, the oldest keep only the end of their output.
    fn thin_ended_steps(&self, keep: Retention, now: SystemTime) -> Result<(), Error> {
        let mut ended = Vec::new();
        for folder in self.folders()?.filter(|folder| folder.record().exists()) {
            for path in files::entries(&folder.0)?.into_iter().filter(|path| path.is_dir()) {
                let Some(step) = files::numbered(&path.with_extension(""), "") else { continue };
                let since = fs::metadata(folder.ending_file(step)).and_then(|found| found.modified());
                ended.extend(since.map(|since| (Reverse(since), disk_bytes(&path), folder.spool(step))));
            }
        }
        ended.sort_by_key(|(since, ..)| *since);
        let mut total = 0;
        for (Reverse(since), bytes, spool) in ended {
            total += bytes;
            if total > keep.bytes && now.duration_since(since).is_ok_and(|age| age > YOUNGEST_REMOVED) {
                spool.drop_before(u64::MAX).map_err(Error::system("remove old output"))?;
            }
        }
        Ok(())
    }
}

fn disk_bytes(path: &Path) -> u64 {
    let Ok(found) = fs::symlink_metadata(path) else { return 0 };
    let inside = if found.is_dir() { files::entries(path).unwrap_or_default() } else { Vec::new() };
    found.blocks() * 512 + inside.iter().map(|entry| disk_bytes(entry)).sum::<u64>()
}
