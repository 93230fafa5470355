//! What the other controllers' clocks read, from which a leader works out ledger time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use berth_daemon::boot_record::BootRecord;
use berth_ledger::{ClockCount, ClockState, LedgerHeader, Span, Time};
use berth_planner::{ClockReading, ClockSample};

use super::leader_clock::LeaderClock;
use super::system::{is_synchronised, monotonic, utc};
use crate::schema::peer::Identity;

/// A peer's reading counts for this long.
const READING_TTL: Span = Span::from_secs(5);
/// The longest gap that the wall clocks alone vouch for, once, in a folder that has never had a boot record.
const MAX_UPGRADE_GAP: Span = Span::from_secs(15 * 60);

pub struct PeerClocks {
    /// Each member's last reading, and the monotonic time at which it arrived.
    members: Mutex<BTreeMap<u64, (ClockReading, Time)>>,
    own: BootRecord,
}

impl PeerClocks {
    pub fn open(data: &Path) -> Self {
        Self { members: Mutex::default(), own: BootRecord::open(data) }
    }

    fn members(&self) -> MutexGuard<'_, BTreeMap<u64, (ClockReading, Time)>> {
        self.members.lock().expect("no panic under this lock")
    }

    /// What this controller tells the others. `leading` is its scheduler's clock, if it has one.
    pub fn count(&self, leading: Option<LeaderClock>) -> Option<berth_proto::v1::ClockCount> {
        leading.and_then(LeaderClock::count).or_else(|| self.own.count()).map(Into::into)
    }

    pub fn record(&self, identity: &Identity) {
        let count = identity.clock_count.map(ClockCount::from);
        let reading =
            ClockReading { utc: Time::from_millis(identity.utc), synchronised: identity.clock_synchronised, count };
        self.members().insert(identity.id, (reading, monotonic()));
        if let Some(count) = count.filter(|_| identity.leading && !identity.time_disputed) {
            self.own.set(count.epoch, count.now());
        }
    }

    /// A folder of format 1 has no boot record, so the pause of its upgrade would otherwise end in a dispute.
    pub fn vouch_for_upgrade(&self, header: &LedgerHeader) {
        let is_upgrade = self.own.is_first() && self.own.count().is_none() && !header.restored;
        let peers_have_counts = self.members().values().any(|(reading, _)| reading.count.is_some());
        let is_brief = (header.time..=header.time + MAX_UPGRADE_GAP).contains(&utc());
        if is_upgrade && !peers_have_counts && is_brief && header.clock == ClockState::Trusted {
            self.own.set(header.epoch, utc());
        }
    }

    fn current_reading(&self, member: u64) -> Option<ClockReading> {
        let (reading, at) = *self.members().get(&member)?;
        let age = Some(monotonic().since(at)).filter(|&age| age < READING_TTL)?;
        Some(ClockReading { utc: reading.utc + age, count: reading.count.map(|count| count.after(age)), ..reading })
    }

    /// What a peer's clock reads now, if it has been heard lately.
    pub fn reading(&self, member: u64) -> Option<Time> {
        Some(self.current_reading(member)?.utc)
    }

    /// `None` until a majority of the voters' clocks are known.
    pub fn sample(&self, own: u64, voters: &[u64]) -> Option<ClockSample> {
        let here = || ClockReading { utc: utc(), synchronised: is_synchronised(), count: self.own.count() };
        let readings =
            voters.iter().filter_map(|&member| if member == own { Some(here()) } else { self.current_reading(member) });
        let readings = Vec::from_iter(readings);
        ClockSample::of(monotonic(), &readings, voters.len())
    }
}
