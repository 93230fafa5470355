//! What a controller that holds sessions knows of the leader: its clock, and how lately it had caught up with it.

use std::collections::VecDeque;

use berth_ledger::{SLEW_RATIO, Span, Time};
use berth_planner::LivenessTimeouts;

use crate::clocks::LeaderClock;
use crate::schema::peer::RelayStatus;

/// What every reply to an agent needs.
#[derive(Clone, Copy)]
pub struct LeaderStatus {
    /// The leader's clock, or a little ahead of it. A job's remaining time is therefore never overstated.
    pub clock: LeaderClock,
    /// This controller's monotonic clock, at the same instant.
    pub now: Time,
    pub heartbeat_interval: Span,
    pub reconnect_spread: Span,
}

#[derive(Default)]
pub(super) struct LeaderContact {
    /// With the monotonic time at which it was last set.
    clock: Option<(LeaderClock, Time)>,
    fleet_size: usize,
    absent: usize,
    /// Indexes that the leader had applied and this controller has not, with the time at which it asked for each.
    unapplied: VecDeque<(u64, Time)>,
    /// This controller has applied all that a leader had at this time.
    caught_up_with: Option<Time>,
}

impl LeaderContact {
    pub fn on_status(&mut self, status: RelayStatus, now: Time) {
        let sent = Time::from_millis(status.sent_ms);
        // The leader read its clock between `sent` and `now`. After a slow answer, the last estimate is the tighter bound.
        let time = status.time.unwrap_or_default();
        let (earliest, latest) = (Time::from_millis(time.now), Time::from_millis(time.now) + now.since(sent));
        let estimate = |(clock, at): (LeaderClock, Time)| {
            clock.advanced_to(now).now + Span::from_millis(now.since(at).millis().div_ceil(SLEW_RATIO))
        };
        let estimate = self.clock.map(estimate).filter(|estimate| (earliest..latest).contains(estimate));
        self.clock = Some((LeaderClock::relayed(time, estimate.unwrap_or(latest), now), now));
        (self.fleet_size, self.absent) = (status.fleet_size as usize, status.absent as usize);
        while self.unapplied.pop_front_if(|(_, asked)| *asked + LivenessTimeouts::LET_GO_AFTER <= now).is_some() {}
        self.unapplied.push_back((status.index, sent));
    }

    pub fn on_applied(&mut self, applied: u64) {
        while let Some((_, asked)) = self.unapplied.pop_front_if(|(index, _)| *index <= applied) {
            self.caught_up_with = Some(asked);
        }
    }

    pub fn is_in_touch(&self, now: Time) -> bool {
        self.caught_up_with.is_some_and(|time| now < time + LivenessTimeouts::LET_GO_AFTER)
    }

    /// `None` until a leader has answered. `held` is the number of sessions on this controller.
    pub fn status(&self, now: Time, held: usize, timeouts: LivenessTimeouts) -> Option<LeaderStatus> {
        Some(LeaderStatus {
            clock: self.clock?.0.advanced_to(now),
            now,
            heartbeat_interval: timeouts.heartbeat_interval(self.fleet_size),
            // If this controller dies, its agents dial together with those that are still on their way.
            reconnect_spread: timeouts.reconnect_spread(held + self.absent),
        })
    }
}
