//! What a daemon keeps so that its host's boot clock can vouch for the length of an outage.

use std::fs::File;
use std::io;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use berth_ledger::{ClockCount, Epoch, Span, Time};
use nix::time::ClockId;

/// The file is rewritten this often, and at once if the count in it would be off by more than the next.
const SAVE_INTERVAL: Span = Span::from_secs(60);
const MAX_SAVED_ERROR_MS: u64 = 500;

/// It cannot be set, is the same in every process, and counts time suspended.
pub fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has CLOCK_BOOTTIME").into()
}

/// Differs for each boot. Empty if the kernel does not tell.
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
    /// `None` if it is damaged, or of another boot.
    fn parse(text: &str, boot: &str) -> Option<Self> {
        let field = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = "));
        (text.ends_with('\n') && !boot.is_empty() && field("boot_id")? == boot).then_some(Self {
            epoch: Epoch(field("epoch")?.parse().ok()?),
            ledger_time: Time::from_millis(field("ledger_time_ms")?.parse().ok()?),
            boot_ms: field("boot_clock_ms")?.parse().ok()?,
        })
    }

    fn text(self, boot: &str) -> String {
        let Self { epoch: Epoch(epoch), ledger_time: told, boot_ms } = self;
        format!("boot_id = {boot}\nboot_clock_ms = {boot_ms}\nledger_time_ms = {}\nepoch = {epoch}\n", told.millis())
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
    /// It writes nothing until it is told the time.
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

    /// Takes a leader's word for the time. It must not be in dispute, or an outage would be forgotten.
    pub fn set(&self, epoch: Epoch, now: Time) {
        let (anchor, mut anchors) = (
            ClockReading { epoch, ledger_time: now, boot_ms: boot_ms() },
            self.readings.lock().expect("no panic under this lock"),
        );
        anchors.latest = Some(anchor);
        let is_good = |saved: ClockCount| {
            saved.epoch == epoch
                && saved.elapsed < SAVE_INTERVAL
                && saved.now().millis().abs_diff(now.millis()) <= MAX_SAVED_ERROR_MS
        };
        if !anchors.saved.and_then(ClockReading::count).is_some_and(is_good) {
            anchors.saved = Some(anchor);
            let (path, text) = (self.path.clone(), anchor.text(&self.boot));
            // A slow disk must not delay a heartbeat.
            tokio::task::spawn_blocking(move || {
                let partial = path.with_added_extension("partial");
                let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial);
                let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
                if let Err(error) = written.and_then(|()| std::fs::rename(partial, &path)) {
                    tracing::warn!("cannot write {}, which vouches for the time: {error}", path.display());
                }
            });
        }
    }
}
