//! This machine's clocks, and what the other controllers' read.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use berth_daemon::boot_record::{self, BootRecord};
use berth_ledger::{ClockCount, ClockState, LedgerHeader, Span, Time};
use berth_planner::{ClockReading, ClockSample};
use nix::libc;

use crate::leader::DeskClock;
use crate::schema::peer::Identity;

/// A peer's reading counts for this long.
const READING_TTL: Span = Span::from_secs(5);
/// The longest gap that the wall clocks alone vouch for, once, in a folder that has never had a boot record.
const MAX_UPGRADE_GAP: Span = Span::from_secs(15 * 60);

pub fn utc() -> Time {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Time::from_millis(since_epoch.as_millis() as i64)
}

/// Counts through a suspend, so that waking a laptop is not taken for a jump of its clock.
pub fn monotonic() -> Time {
    Time::from_millis(boot_record::since_boot().as_millis() as i64)
}

/// Whether the kernel says that a time service keeps the wall clock right.
pub fn is_synchronised() -> bool {
    // SAFETY: `timex` is plain data, and with `modes` zero the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    state != -1 && state != libc::TIME_ERROR
}

pub fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

pub struct PeerClocks {
    /// Each with the monotonic time at which it came.
    members: Mutex<BTreeMap<u64, (ClockReading, Time)>>,
    own: BootRecord,
}

impl PeerClocks {
    pub fn open(data: &Path) -> Self {
        Self { members: Mutex::default(), own: BootRecord::open(data) }
    }

    /// What this controller tells the others. `leading` is its scheduler's clock, if it has one.
    pub fn count(&self, leading: Option<DeskClock>) -> Option<berth_proto::v1::ClockCount> {
        leading.and_then(DeskClock::count).or_else(|| self.own.count()).map(Into::into)
    }

    pub fn record(&self, identity: &Identity) {
        let count = identity.clock_count.map(ClockCount::from);
        let reading =
            ClockReading { utc: Time::from_millis(identity.utc), synchronised: identity.clock_synchronised, count };
        self.members.lock().expect("no panic under this lock").insert(identity.id, (reading, monotonic()));
        if let Some(count) = count.filter(|_| identity.leading && !identity.time_disputed) {
            self.own.set(count.epoch, count.now());
        }
    }

    /// A folder of format 1 has no boot record, so the pause of its upgrade would otherwise end in a dispute.
    pub fn vouch_for_upgrade(&self, header: &LedgerHeader) {
        let is_upgrade = self.own.is_first() && self.own.count().is_none() && !header.restored;
        let has_others = self.members.lock().expect("no panic under this lock").values().any(|it| it.0.count.is_some());
        let is_brief = (header.time..=header.time + MAX_UPGRADE_GAP).contains(&utc());
        if is_upgrade && !has_others && is_brief && header.clock == ClockState::Trusted {
            self.own.set(header.epoch, utc());
        }
    }

    fn current_reading(&self, member: u64) -> Option<ClockReading> {
        let (reading, at) = *self.members.lock().expect("no panic under this lock").get(&member)?;
        let age = Some(monotonic().since(at)).filter(|&age| age < READING_TTL)?;
        Some(ClockReading { utc: reading.utc + age, count: reading.count.map(|count| count.after(age)), ..reading })
    }

    /// What a peer's clock reads now, if it has been heard lately.
    pub fn reading(&self, member: u64) -> Option<Time> {
        Some(self.current_reading(member)?.utc)
    }

    /// `None` until a majority of the voters' clocks are known.
    pub fn moment(&self, own: u64, voters: &[u64]) -> Option<ClockSample> {
        let here = || ClockReading { utc: utc(), synchronised: is_synchronised(), count: self.own.count() };
        let readings =
            voters.iter().filter_map(|&member| if member == own { Some(here()) } else { self.current_reading(member) });
        let readings = Vec::from_iter(readings);
        ClockSample::of(monotonic(), &readings, voters.len())
    }
}
