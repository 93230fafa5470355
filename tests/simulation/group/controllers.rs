//! The group as a whole: its log, its replicas and its leaders.

use berth_controller::LeaderClock;
use berth_controller::sessions::core::Relay;
use berth_controller::state::RowChange;
use berth_ledger::{Span, Time};
use berth_planner::{ClockReading, ClockSample, LivenessTimeouts};
use fastrand::Rng;

use super::holder::{Holder, Link, News};
use super::leader::{Leader, Proposal};
use super::replica::Replica;
use crate::time::{FIRST_UTC, Millis};

pub struct Slot {
    pub proposal: Proposal,
    /// What the first replica to apply it wrote.
    pub rows: Option<Vec<RowChange>>,
}

pub struct Group {
    pub log: Vec<Slot>,
    pub replicas: Vec<Replica>,
    /// One for each replica.
    pub holders: Vec<Holder>,
    pub links: Vec<Link>,
    pub news: Vec<News>,
    /// One for each time that a controller has taken over, until it is retired.
    pub leaders: Vec<Option<Leader>>,
    /// The one whose proposals can commit.
    pub leading: Option<usize>,
    /// By how much all clocks are wrong.
    pub common_step: i64,
    pub timeouts: LivenessTimeouts,
}

impl Group {
    pub fn new(rng: &mut Rng) -> Self {
        let size = [1, 3, 3, 3, 3, 3, 3, 5][rng.usize(..8)];
        let timeouts = LivenessTimeouts {
            silent_after: Span::from_secs(rng.u64(8..=15)),
            dead_after: Span::from_secs([8, 15, 20, 300][rng.usize(..4)]),
            max_outage: Span::from_secs(3600),
        };
        Self {
            log: Vec::new(),
            replicas: (0..size).map(|_| Replica::new()).collect(),
            holders: (0..size).map(|_| Holder::new(timeouts, rng)).collect(),
            links: Vec::new(),
            news: Vec::new(),
            leaders: Vec::new(),
            leading: None,
            common_step: 0,
            timeouts,
        }
    }

    /// `None` without a majority.
    pub fn clock_sample(&self, own: usize, now: Millis) -> Option<ClockSample> {
        let reading = |replica: &Replica| ClockReading {
            utc: Time::from_millis(FIRST_UTC + now as i64 + self.common_step + replica.skew + replica.step),
            synchronised: replica.has_time_service && self.common_step + replica.step == 0,
            count: replica.boot_record.count(now),
        };
        let readings = Vec::from_iter(self.replicas.iter().filter(|replica| !replica.down).map(reading));
        ClockSample::of(monotonic(own, now), &readings, self.replicas.len())
    }

    /// As it reads at `now`.
    pub fn leader_clock(&self, leader: usize, now: Millis) -> LeaderClock {
        let Leader { clock, replica, .. } = self.leaders[leader].as_ref().expect("it has not retired");
        clock.advanced_to(monotonic(*replica, now))
    }

    /// With what its controller's monotonic clock reads at `now`.
    pub fn relay(&mut self, replica: usize, now: Millis) -> (&mut Relay, Time) {
        (&mut self.holders[replica].relay, monotonic(replica, now))
    }

    /// When the controller's process goes on, if it is frozen.
    pub fn thaw_of(&self, replica: usize, now: Millis) -> Option<Millis> {
        let leader = self.leaders[self.leader_on(replica)?].as_ref()?;
        Some(leader.frozen_until).filter(|&thaw| thaw > now)
    }

    pub fn is_follower(&self, replica: usize) -> bool {
        !self.replicas[replica].down && self.leader_on(replica).is_none()
    }

    pub fn live_leaders(&self) -> Vec<usize> {
        (0..self.leaders.len()).filter(|&leader| self.leaders[leader].is_some()).collect()
    }

    pub fn leader_on(&self, replica: usize) -> Option<usize> {
        self.leaders.iter().position(|leader| leader.as_ref().is_some_and(|leader| leader.replica == replica))
    }

    pub fn leader(&mut self, leader: usize) -> &mut Leader {
        self.leaders[leader].as_mut().expect("it has not retired")
    }
}

/// Each controller's monotonic clock has its own origin.
fn monotonic(replica: usize, now: Millis) -> Time {
    Time::from_millis(now as i64 + replica as i64 * 987_654_321)
}
