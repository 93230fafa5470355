//! This machine's clocks, and what the other controllers' read.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use berth_ledger::{Span, Time};
use berth_planner::{MajorityUtc, Moment};
use nix::time::ClockId;

/// A peer's reading counts for this long.
const READING_LIFE: Span = Span::from_secs(5);

pub fn utc() -> Time {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Time::from_millis(since_epoch.as_millis() as i64)
}

/// Counts through a suspend, so that waking a laptop is not taken for a jump of its clock.
pub fn monotonic() -> Time {
    let since_boot = ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock");
    Time::from_millis(Duration::from(since_boot).as_millis() as i64)
}

pub fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// Each peer's last reading, and the monotonic time at which it came.
#[derive(Default)]
pub struct PeerClocks(Mutex<BTreeMap<u64, (Time, Time)>>);

impl PeerClocks {
    pub fn record(&self, member: u64, reading: Time) {
        self.0.lock().expect("no panic under this lock").insert(member, (reading, monotonic()));
    }

    /// What a peer's clock reads now, if it has been heard lately.
    pub fn reading(&self, member: u64) -> Option<Time> {
        let (reading, at) = *self.0.lock().expect("no panic under this lock").get(&member)?;
        Some(monotonic().since(at)).filter(|&age| age < READING_LIFE).map(|age| reading + age)
    }

    /// `None` until a majority of the voters' clocks are known.
    pub fn moment(&self, own: u64, voters: &[u64]) -> Option<Moment> {
        let readings =
            voters.iter().filter_map(|&member| if member == own { Some(utc()) } else { self.reading(member) });
        Some(Moment { monotonic: monotonic(), utc: MajorityUtc::of(readings.collect(), voters.len())? })
    }
}
