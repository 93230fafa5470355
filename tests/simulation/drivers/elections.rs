//! Leaders rise and fall, and controllers crash and restart.

use std::collections::VecDeque;

use berth_controller::leader::core;
use berth_controller::state::Proposer;

use crate::faults::{Fault, Repair};
use crate::group::{Leader, Proposal, Slot};
use crate::stats::Seen;
use crate::time::Millis;
use crate::world::{Event, World, trace};

impl World {
    pub fn elect(&mut self) {
        if self.group.leading.is_some() || self.group.clock_sample(0, self.now).is_none() {
            return;
        }
        let is_free =
            |&replica: &usize| self.group.is_follower(replica) && self.group.holders[replica].cut_off_until <= self.now;
        match self.rng.choice(Vec::from_iter((0..self.group.replicas.len()).filter(is_free))) {
            Some(replica) => self.take_over(replica, VecDeque::new()),
            None => self.after(200..=900, Event::Elect),
        }
    }

    /// `stragglers` are an earlier leader's proposals, which reach the log after this one has read the state.
    fn take_over(&mut self, replica: usize, stragglers: VecDeque<Proposal>) {
        self.catch_up(replica, self.group.log.len());
        self.checker.check_replica(&self.group.replicas[replica]);
        let (state, number) = (&self.group.replicas[replica].state, self.group.leaders.len());
        let sample = self.group.clock_sample(replica, self.now).expect("a majority is up");
        let proposer = Proposer::after(state, self.rng.u64(..));
        let core =
            core::Leader::take_over(state.ledger.clone(), proposer, sample, self.group.timeouts, self.rng.u16(..));
        let time = core.clock().now;
        let up = self.group.replicas.iter().filter(|replica| !replica.down);
        let counts = Vec::from_iter(up.filter_map(|replica| replica.boot_record.count(self.now)));
        self.checker.check_takeover_time(state.ledger.header(), &counts, time, self.group.timeouts.max_outage);
        trace!(self, "leader {number} takes over on controller {replica}, at {time}");
        (0..stragglers.len()).for_each(|_| self.after(1..=30, Event::Commit(number)));
        self.group.leaders.push(Some(Leader::new(replica, core, stragglers, self.now)));
        self.group.leading = Some(number);
        self.checker.leader_is_steady_from(self.now);
        self.schedule_turn(number, self.now);
        (0..self.group.replicas.len()).for_each(|replica| self.after(0..=30, Event::Relink(replica)));
    }

    pub fn restart_leadership(&mut self, number: usize) {
        let leader = self.group.leader(number);
        let (replica, stragglers) = (leader.replica, std::mem::take(&mut leader.in_flight));
        self.group.leading = None;
        self.retire(number);
        self.take_over(replica, stragglers);
    }

    /// The first few of the leader's proposals in flight still commit. It learns that it is deposed `unaware` later.
    pub fn depose(&mut self, unaware: Millis) {
        let Some(number) = self.group.leading.take() else { return };
        let in_flight = std::mem::take(&mut self.group.leader(number).in_flight);
        let kept = self.rng.usize(..=in_flight.len());
        trace!(self, "leader {number} is deposed; {kept} of {} proposals in flight commit", in_flight.len());
        for (at, proposal) in in_flight.into_iter().enumerate() {
            self.stats.see(if at < kept { Seen::InFlightProposalsCommitted } else { Seen::InFlightProposalsDropped });
            self.group.log.extend((at < kept).then_some(Slot { proposal, rows: None }));
        }
        self.at(self.now + unaware, Event::Retire(number));
        self.after(200..=900, Event::Elect);
    }

    pub fn retire(&mut self, number: usize) {
        if self.group.leading == Some(number) {
            self.depose(0);
        }
        if let Some(retired) = self.group.leaders[number].take() {
            self.close_links(retired.links);
        }
    }

    pub fn crash_controller(&mut self, replica: usize, until: Millis) {
        if std::mem::replace(&mut self.group.replicas[replica].down, true) {
            return;
        }
        let lost_quorum = self.group.leading.filter(|_| self.group.clock_sample(0, self.now).is_none());
        self.group.leader_on(replica).into_iter().chain(lost_quorum).for_each(|leader| self.retire(leader));
        self.lose_holder(replica);
        let restart = until + self.rng.u64(..500);
        self.at(restart, Event::Repair(Repair::Controller(replica)));
    }

    pub fn restart_controller(&mut self, replica: usize) {
        if self.group.replicas[replica].down {
            let lost = if self.maybe_inject(Fault::RowsLost, 2) { self.rng.usize(1..12) } else { 0 };
            self.group.replicas[replica].restart(lost);
            self.after(200..=900, Event::Elect);
        }
    }
}
