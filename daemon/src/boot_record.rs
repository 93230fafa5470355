//! A file that pairs ledger time with the host's boot clock, so that a daemon can tell how long an outage lasted.

use std::fs::File;
use std::io;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use berth_ledger::{ClockCount, Epoch, Span, Time};
use nix::time::ClockId;

/// The file is rewritten this often, and at once if the time that it gives is off by more than `MAX_SAVED_ERROR_MS`.
const SAVE_INTERVAL: Span = Span::from_secs(60);
const MAX_SAVED_ERROR_MS: u64 = 500;

/// The boot clock. It cannot be set, is the same in every process, and counts the time spent suspended.
pub fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has CLOCK_BOOTTIME").into()
}

/// An id that differs for each boot. Empty if the kernel does not provide one.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn boot_ms() -> u64 {
    since_boot().as_millis() as u64
}

/// Ledger time, and the boot clock at that time.
#[derive(Clone, Copy)]
struct ClockReading {
    epoch: Epoch,
    ledger_time: Time,
    boot_ms: u64,
}

impl ClockReading {
    /// `None` if the text is damaged, or is from another boot.
    fn parse(text: &str, boot: &str) -> Option<Self> {
        let field = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = "));
        (text.ends_with('\n') && !boot.is_empty() && field("boot_id")? == boot).then_some(Self {
            epoch: Epoch(field("epoch")?.parse().ok()?),
            ledger_time: Time::from_millis(field("ledger_time_ms")?.parse().ok()?),
            boot_ms: field("boot_clock_ms")?.parse().ok()?,
        })
    }

    fn text(self, boot: &str) -> String {
        let Self { epoch: Epoch(epoch), ledger_time, boot_ms } = self;
        format!(
            "boot_id = {boot}\nboot_clock_ms = {boot_ms}\nledger_time_ms = {}\nepoch = {epoch}\n",
            ledger_time.millis()
        )
    }

    fn count(self) -> Option<ClockCount> {
        let elapsed = Span::from_millis(boot_ms().checked_sub(self.boot_ms)?);
        Some(ClockCount { epoch: self.epoch, synced_at: self.ledger_time, elapsed })
    }
}

/// The file `clock` in a data folder. It is worthless after a reboot, so it is never synced.
pub struct BootRecord {
    path: PathBuf,
    boot: String,
    is_first: bool,
    readings: Mutex<Readings>,
}

struct Readings {
    latest: Option<ClockReading>,
    saved: Option<ClockReading>,
}

impl BootRecord {
    /// Reads the file if it exists. Nothing is written until [`set`](Self::set) is called.
    pub fn open(data: &Path) -> Self {
        let (path, boot) = (data.join("clock"), boot_id().trim().to_owned());
        let text = std::fs::read_to_string(&path);
        let is_first = text.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let saved = text.ok().and_then(|text| ClockReading::parse(&text, &boot));
        Self { path, boot, is_first, readings: Mutex::new(Readings { latest: saved, saved }) }
    }

    /// True if the folder had no record of any boot.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    pub fn count(&self) -> Option<ClockCount> {
        self.readings.lock().expect("no panic under this lock").latest?.count()
    }

    /// Records the ledger time that a leader gave. That time must not be in dispute, or the evidence of an outage would
    /// be overwritten.
    pub fn set(&self, epoch: Epoch, now: Time) {
        let reading = ClockReading { epoch, ledger_time: now, boot_ms: boot_ms() };
        let mut readings = self.readings.lock().expect("no panic under this lock");
        readings.latest = Some(reading);
        let is_accurate = |saved: ClockCount| {
            saved.epoch == epoch
                && saved.elapsed < SAVE_INTERVAL
                && saved.now().millis().abs_diff(now.millis()) <= MAX_SAVED_ERROR_MS
        };
        if !readings.saved.and_then(ClockReading::count).is_some_and(is_accurate) {
            readings.saved = Some(reading);
            let (path, text) = (self.path.clone(), reading.text(&self.boot));
            // A slow disk must not delay a heartbeat.
            tokio::task::spawn_blocking(move || {
                if let Err(error) = write_by_rename(&path, &text) {
                    tracing::warn!("cannot write {}, which vouches for the time: {error}", path.display());
                }
            });
        }
    }
}

fn write_by_rename(path: &Path, text: &str) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(text.as_bytes())?;
    std::fs::rename(partial, path)
}
