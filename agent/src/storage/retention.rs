//! Bounds the room that output takes in the data folder. A user who has too much output affects only their own jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::attempt_folder::{AttemptFolder, OutputSource};
use super::attempt_store::AttemptStore;
use crate::Error;
use crate::os::disk;
use crate::os::files::{self, Durability};
use crate::reconciler::AttemptRecord;

#[derive(Clone, Copy)]
pub struct Retention {
    /// How long the folder of a forgotten attempt is kept.
    pub age: Duration,
    /// The limit for all output that has ended. It is also each user's limit for running steps, past which those wait
    /// sooner for their readers.
    pub bytes: u64,
}

pub const DEFAULT_RETENTION: Retention = Retention { age: Duration::from_secs(7 * 24 * 3600), bytes: 1 << 30 };
/// On a small disk, `bytes` is cut to the disk's size divided by this.
const DISK_DIVISOR: u64 = 16;

/// Output that ended less than this long ago may still be on its way to a reader.
const RECENT: Duration = Duration::from_secs(60);
/// A user's recent output stays until it takes this many times their share.
const RECENT_FACTOR: u64 = 4;

/// Output that nothing writes to any more.
struct EndedOutput {
    age: Duration,
    bytes: u64,
    folder: AttemptFolder,
    /// `None` for the whole folder of a forgotten attempt.
    step: Option<EndedStep>,
}

struct EndedStep {
    number: u32,
    paths: Vec<PathBuf>,
    /// The attempt's record still lists it, so the agent may need its ending again.
    is_recorded: bool,
}

#[derive(Default)]
struct UserOutput {
    ended: Vec<EndedOutput>,
    running_bytes: u64,
    running: Vec<AttemptFolder>,
}

impl AttemptStore {
    pub fn prune(&self, retention: Retention, now: SystemTime) -> Result<(), Error> {
        let budget =
            disk::space(&self.0).map_or(retention.bytes, |disk| retention.bytes.min(disk.total / DISK_DIVISOR));
        let mut users = BTreeMap::<String, UserOutput>::new();
        for folder in self.folders()? {
            // One damaged record must not stop the pruning of the rest.
            let Ok(record) = files::load::<AttemptRecord>(&folder.record()) else { continue };
            if let Some(record) = record {
                users.entry(record.assignment.user.clone()).or_default().add(folder, &record, now)?;
                continue;
            }
            // Removing the record was the last change to the folder, so its age counts from then.
            let age = age(&folder.0, now).unwrap_or_default();
            let user = owner(&folder)?;
            // A folder is made just before its record, so a new one in which nothing has run may be in use.
            let is_forgotten = user.is_some() || age > RECENT;
            if age > retention.age {
                fs::remove_dir_all(&folder.0).map_err(Error::file("remove", &folder.0))?;
            } else if is_forgotten {
                let ended = EndedOutput { age, bytes: disk_bytes(&folder.0), folder, step: None };
                users.entry(user.unwrap_or_default()).or_default().ended.push(ended);
            }
        }
        let totals = users.values().map(|output| output.ended.iter().map(|ended| ended.bytes).sum());
        let share = fair_share(totals.collect(), budget);
        for output in users.into_values() {
            output.throttle(budget);
            output.evict(share)?;
        }
        self.prune_results(now)
    }
}

impl UserOutput {
    /// Takes in an attempt that is not forgotten yet. It may have run any number of steps.
    fn add(&mut self, folder: AttemptFolder, record: &AttemptRecord, now: SystemTime) -> Result<(), Error> {
        let mut steps = BTreeMap::<u32, Vec<PathBuf>>::new();
        for path in files::entries(&folder.0)? {
            if let Some(number) = path.file_prefix().and_then(|prefix| files::number_in_name(Path::new(prefix), "")) {
                steps.entry(number).or_default().push(path);
            }
        }
        for (number, paths) in steps {
            let bytes = paths.iter().map(|path| disk_bytes(path)).sum();
            let is_recorded = number == 0 || record.assignment.steps.iter().any(|step| step.number == number);
            let step = Some(EndedStep { number, paths, is_recorded });
            match age(&folder.ending_file(number), now) {
                Some(age) => self.ended.push(EndedOutput { age, bytes, folder: folder.clone(), step }),
                None => self.running_bytes += bytes,
            }
        }
        self.running.push(folder);
        Ok(())
    }

    /// Marks the user's running attempts if they have too much output. On a full disk the mark cannot be written, but
    /// the full disk then slows the writers by itself.
    fn throttle(&self, budget: u64) {
        for marker in self.running.iter().map(AttemptFolder::throttled) {
            if self.running_bytes > budget {
                let _ = files::private_file().open(marker);
            } else {
                let _ = fs::remove_file(marker);
            }
        }
    }

    /// Keeps the newest output that fits in `share`, and removes the rest.
    fn evict(mut self, share: u64) -> Result<(), Error> {
        self.ended.sort_by_key(|ended| (ended.age, Reverse(ended.step.as_ref().map(|step| step.number))));
        let mut total = 0;
        for ended in self.ended {
            total += ended.bytes;
            let limit = if ended.age > RECENT { share } else { share.saturating_mul(RECENT_FACTOR) };
            if total > limit {
                ended.evict()?;
            }
        }
        Ok(())
    }
}

impl EndedOutput {
    /// A step first loses all but the end of its output, and the rest in a later round.
    fn evict(self) -> Result<(), Error> {
        let Self { folder, step, .. } = self;
        let Some(EndedStep { number, paths, is_recorded }) = step else {
            return fs::remove_dir_all(&folder.0).map_err(Error::file("remove", &folder.0));
        };
        let dropped = folder.spool(number).drop_before(u64::MAX).map_err(Error::system("remove old output"))?;
        if dropped > 0 || is_recorded {
            return Ok(());
        }
        if folder.last_evicted_step() < number {
            let _ = files::replace(&folder.evicted(), number.to_string().as_bytes(), Durability::SurvivesRestart);
        }
        paths.iter().try_for_each(|path| files::remove_all(path).map_err(Error::file("remove", path)))
    }
}

/// The most that one user may keep, if those who have less keep all of theirs.
fn fair_share(mut totals: Vec<u64>, mut budget: u64) -> u64 {
    totals.sort_unstable();
    for (others_done, total) in totals.iter().enumerate() {
        let share = budget / (totals.len() - others_done) as u64;
        if *total > share {
            return share;
        }
        budget -= total;
    }
    u64::MAX
}

/// The user whose output the folder holds. `None` if none of its steps got as far as opening its output.
fn owner(folder: &AttemptFolder) -> Result<Option<String>, Error> {
    let sources = files::entries(&folder.0)?.into_iter().filter(|path| path.extension() == Some("source".as_ref()));
    Ok(sources.into_iter().find_map(|path| files::load::<OutputSource>(&path).ok()?).map(|source| source.user))
}

fn age(path: &Path, now: SystemTime) -> Option<Duration> {
    Some(now.duration_since(fs::metadata(path).ok()?.modified().ok()?).unwrap_or_default())
}

fn disk_bytes(path: &Path) -> u64 {
    let Ok(found) = fs::symlink_metadata(path) else { return 0 };
    let inside = if found.is_dir() { files::entries(path).unwrap_or_default() } else { Vec::new() };
    found.blocks() * 512 + inside.iter().map(|entry| disk_bytes(entry)).sum::<u64>()
}
