//! This machine's clocks, and what the other controllers' read.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use berth_ledger::{Span, Time};
use berth_planner::{CLOCK_TOLERANCE, MajorityUtc, Moment};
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

/// Readings of clocks, each with the monotonic time at which it came.
#[derive(Default)]
pub struct PeerClocks {
    peers: Mutex<BTreeMap<u64, (Time, Time)>>,
    ledger: Mutex<Option<(Time, Time)>>,
}

impl PeerClocks {
    pub fn record(&self, member: u64, reading: Time) {
        self.peers.lock().expect("no panic under this lock").insert(member, (reading, monotonic()));
    }

    pub fn record_ledger_time(&self, reading: Time) {
        *self.ledger.lock().expect("no panic under this lock") = Some((reading, monotonic()));
    }

    /// The most time that can have passed since the ledger's last entry, if this process has known a leader.
    ///
    /// A longer gap is a jump of the clocks. A new leader must not take it for an outage, and expire everything.
    pub fn longest_outage(&self, last_entry: Time) -> Option<Span> {
        let (reading, at) = (*self.ledger.lock().expect("no panic under this lock"))?;
        Some(reading.since(last_entry) + monotonic().since(at) + CLOCK_TOLERANCE)
    }

    /// What a peer's clock reads now, if it has been heard lately.
    pub fn reading(&self, member: u64) -> Option<Time> {
        let (reading, at) = *self.peers.lock().expect("no panic under this lock").get(&member)?;
        Some(monotonic().since(at)).filter(|&age| age < READING_LIFE).map(|age| reading + age)
    }

    /// `None` until a majority of the voters' clocks are known.
    pub fn moment(&self, own: u64, voters: &[u64]) -> Option<Moment> {
        let readings =
            voters.iter().filter_map(|&member| if member == own { Some(utc()) } else { self.reading(member) });
        Some(Moment { monotonic: monotonic(), utc: MajorityUtc::of(readings.collect(), voters.len())? })
    }
}
