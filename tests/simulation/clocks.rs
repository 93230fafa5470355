//! The hosts' clocks: wall clocks that can be wrong, and boot clocks that are right until a reboot.

use berth_ledger::{ClockCount, ClockState, Span, Time};
use berth_planner::{ClockReading, ClockSample, Scheduler};

use crate::faults::Repair;
use crate::group::{Group, Replica};
use crate::world::{Event, Millis, World};

pub const FIRST_UTC: i64 = 1_800_000_000_000;
/// Controllers ask the leader for the time this often.
const POLL_INTERVAL: Millis = 1000;

/// What a host was last told in this boot, and when.
#[derive(Clone, Copy, Default)]
pub struct BootRecord(Option<(ClockCount, Millis)>);

impl BootRecord {
    pub fn count(self, now: Millis) -> Option<ClockCount> {
        self.0.map(|(count, at)| count.after(Span::from_millis(now - at)))
    }

    pub fn tell(&mut self, count: Option<ClockCount>, now: Millis) {
        self.0 = count.map(|count| (count, now)).or(self.0);
    }
}

/// What a leader tells others to count on from.
pub fn count_of(leader: &Scheduler) -> Option<ClockCount> {
    let header = leader.ledger().header();
    (header.clock != ClockState::Disputed).then(|| ClockCount {
        epoch: header.epoch,
        synced_at: leader.now(),
        elapsed: Span::ZERO,
    })
}

impl Group {
    /// `None` without a majority.
    pub fn moment(&self, own: usize, now: Millis) -> Option<ClockSample> {
        let reading = |replica: &Replica| ClockReading {
            utc: Time::from_millis(FIRST_UTC + now as i64 + self.common_step + replica.skew + replica.step),
            synchronised: replica.has_time_service && self.common_step + replica.step == 0,
            count: replica.boot_record.count(now),
        };
        let readings = Vec::from_iter(self.replicas.iter().filter(|replica| !replica.down).map(reading));
        ClockSample::of(Time::from_millis(now as i64 + own as i64 * 987_654_321), &readings, self.replicas.len())
    }
}

impl World {
    /// After each of a leader's turns.
    pub fn spread_time(&mut self, leader: usize) {
        let is_leading = self.group.leading == Some(leader);
        let scheduler = &self.group.leader(leader).scheduler;
        let (time, count) = (scheduler.now(), count_of(scheduler).filter(|_| is_leading));
        self.checker.check_ledger_time(time);
        for replica in self.group.replicas.iter_mut().filter(|replica| !replica.down) {
            if replica.boot_record.count(self.now).is_none_or(|count| count.elapsed.millis() >= POLL_INTERVAL) {
                replica.boot_record.tell(count, self.now);
            }
        }
    }

    /// All controllers are down until `end`. Some or all of their hosts reboot, and the clocks may come back wrong.
    pub fn crash_all_hosts(&mut self, end: Millis) {
        let all = self.rng.bool();
        for replica in 0..self.group.replicas.len() {
            self.crash_controller(replica, end);
            if all || self.rng.bool() {
                self.group.replicas[replica].boot_record = BootRecord::default();
                self.group.replicas[replica].has_time_service = self.rng.bool();
            }
        }
        // Quarters of an hour, as from a hardware clock in local time.
        self.group.common_step = if self.one_in(3) { 0 } else { self.rng.i64(-12..=12) * 900_000 };
        if !self.one_in(4) {
            let mended = end + self.rng.u64(..20_000);
            self.at(mended, Event::Repair(Repair::AllClocks));
        }
    }
}
