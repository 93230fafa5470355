//! The controllers: a log that behaves as Raft promises, and replicas that apply it.

mod leader;
mod replica;
mod restore;

use std::collections::VecDeque;

use berth_controller::state::{Declined, Proposer, RowChange};
use berth_ledger::{Entry, Span};
use berth_planner::{LivenessTimeouts, Scheduler};
use fastrand::Rng;
pub use leader::{Job, Leader};
pub use replica::Replica;

use crate::checks::Violation;
use crate::faults::{Fault, Repair};
use crate::stats::Seen;
use crate::world::{Event, Millis, World, trace};

pub struct Proposal {
    bytes: Vec<u8>,
    /// The same decisions, never encoded, for the judge.
    entries: Vec<Entry>,
    decided: Millis,
    leader: usize,
}

struct Slot {
    proposal: Proposal,
    /// What the first replica to apply it wrote.
    rows: Option<Vec<RowChange>>,
}

pub struct Group {
    log: Vec<Slot>,
    pub replicas: Vec<Replica>,
    /// Each spell of leadership, until it is retired.
    pub leaders: Vec<Option<Leader>>,
    /// The one whose proposals can commit.
    pub leading: Option<usize>,
    /// By how much all clocks are wrong.
    pub common_step: i64,
    pub timers: LivenessTimeouts,
    /// Until it is restored.
    pub backup: Option<restore::Backup>,
}

impl Group {
    pub fn new(dice: &mut Rng) -> Self {
        let size = [1, 3, 3, 3, 3, 3, 3, 5][dice.usize(..8)];
        Self {
            log: Vec::new(),
            replicas: (0..size).map(|_| Replica::new()).collect(),
            leaders: Vec::new(),
            leading: None,
            common_step: 0,
            backup: None,
            timers: LivenessTimeouts {
                silent_after: Span::from_secs(dice.u64(8..=15)),
                dead_after: Span::from_secs([8, 15, 20, 300][dice.usize(..4)]),
                max_outage: Span::from_secs(3600),
            },
        }
    }

    pub fn live_leaders(&self) -> Vec<usize> {
        (0..self.leaders.len()).filter(|&leader| self.leaders[leader].is_some()).collect()
    }

    fn leader_on(&self, replica: usize) -> Option<usize> {
        self.leaders.iter().position(|leader| leader.as_ref().is_some_and(|leader| leader.replica == replica))
    }

    pub fn leader(&mut self, leader: usize) -> &mut Leader {
        self.leaders[leader].as_mut().expect("it has not retired")
    }
}

impl World {
    pub fn elect(&mut self) {
        if self.group.leading.is_some() || self.group.moment(0, self.now).is_none() {
            return;
        }
        let is_free = |&replica: &usize| !self.group.replicas[replica].down && self.group.leader_on(replica).is_none();
        match self.rng.choice(Vec::from_iter((0..self.group.replicas.len()).filter(is_free))) {
            Some(replica) => self.take_over(replica, VecDeque::new()),
            None => self.after(200..=900, Event::Elect),
        }
    }

    /// `stragglers` are an earlier spell's proposals, which reach the log after this one has read the state.
    fn take_over(&mut self, replica: usize, stragglers: VecDeque<Proposal>) {
        self.catch_up(replica, self.group.log.len());
        self.checker.check_replica(&self.group.replicas[replica]);
        let (state, number) = (&self.group.replicas[replica].state, self.group.leaders.len());
        let moment = self.group.moment(replica, self.now).expect("a majority is up");
        let scheduler = Scheduler::take_over(state.ledger.clone(), moment, self.group.timers, self.rng.u16(..));
        let up = self.group.replicas.iter().filter(|replica| !replica.down);
        let counts = Vec::from_iter(up.filter_map(|replica| replica.boot_record.count(self.now)));
        self.checker.check_takeover_time(state.ledger.header(), &counts, scheduler.now(), self.group.timers.max_outage);
        let proposer = Proposer::after(state, self.rng.u64(..));
        trace!(self, "leader {number} takes over on controller {replica}, at {}", scheduler.now());
        (0..stragglers.len()).for_each(|_| self.after(1..=30, Event::Commit(number)));
        self.group.leaders.push(Some(Leader::new(replica, scheduler, proposer, stragglers, self.now)));
        self.group.leading = Some(number);
        self.checker.leader_is_steady_from(self.now);
        self.at(self.now, Event::Turn(number));
    }

    pub fn restart_leadership(&mut self, number: usize) {
        let leader = self.group.leader(number);
        let (replica, stragglers) = (leader.replica, std::mem::take(&mut leader.in_flight));
        self.group.leading = None;
        self.retire(number);
        self.take_over(replica, stragglers);
    }

    /// Of the leader's proposals in flight, some first few commit. It learns of its fall `unaware` later.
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
        if self.group.leaders[number].take().is_some() {
            self.close_sessions_of(number);
        }
    }

    pub fn commit(&mut self, number: usize) {
        if self.group.leading != Some(number) {
            return;
        }
        let leader = self.group.leader(number);
        let (replica, thaws) = (leader.replica, leader.frozen_until);
        if thaws > self.now {
            return self.at(thaws, Event::Commit(number));
        }
        let proposal = self.group.leader(number).in_flight.pop_front().expect("each commit has its proposal");
        let is_own = proposal.leader == number;
        self.group.log.push(Slot { proposal, rows: None });
        let (nodes_to_tell, declined) = self.apply_next(replica);
        if is_own && declined {
            return self.restart_leadership(number);
        }
        self.group.leader(number).applied += u64::from(is_own);
        nodes_to_tell.into_iter().for_each(|node| self.send_any_new_orders(number, node));
        self.answer_confirmed_calls(number);
        self.watch_for_failures();
    }

    pub fn catch_up(&mut self, replica: usize, index: usize) {
        while self.group.replicas[replica].applied < index {
            self.apply_next(replica);
        }
    }

    /// Returns the nodes whose orders may have changed, and whether the proposal was declined.
    fn apply_next(&mut self, number: usize) -> (Vec<usize>, bool) {
        let replica = &mut self.group.replicas[number];
        let (index, slot) = (replica.applied + 1, &mut self.group.log[replica.applied]);
        let effects = replica.apply(&slot.proposal.bytes);
        match &slot.rows {
            Some(rows) if *rows == effects.rows => {}
            Some(_) => {
                self.checker.violation(Violation::ReplicasDiffer, format!("controller {number}, at index {index}"))
            }
            None => {
                match &effects.declined {
                    Some(Declined::OutOfOrder) => self.stats.see(Seen::ProposalsOutOfOrder),
                    Some(refused) => self.checker.violation(Violation::Declined, format!("index {index}: {refused}")),
                    None => {}
                }
                for entry in slot.proposal.entries.iter().filter(|_| effects.declined.is_none()) {
                    trace!(self, "commit {index}: {}", crate::describe::entry(entry));
                    self.checker.committed(entry, slot.proposal.decided, &self.calls);
                }
                slot.rows = Some(effects.rows);
            }
        }
        (effects.nodes_to_tell.iter().map(|name| self.checker.node_number(name)).collect(), effects.declined.is_some())
    }

    /// A follower lags by a random amount. A deposed leader gets nothing, or it would know.
    pub fn follow(&mut self, replica: usize) {
        if !self.group.replicas[replica].down && self.group.leader_on(replica).is_none() {
            let index = self.rng.usize(self.group.replicas[replica].applied..=self.group.log.len());
            self.catch_up(replica, index);
        }
        self.after(100..=20_000, Event::Follow(replica));
    }

    pub fn crash_controller(&mut self, replica: usize, until: Millis) {
        if std::mem::replace(&mut self.group.replicas[replica].down, true) {
            return;
        }
        let lost_quorum = self.group.leading.filter(|_| self.group.moment(0, self.now).is_none());
        self.group.leader_on(replica).into_iter().chain(lost_quorum).for_each(|leader| self.retire(leader));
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

    pub fn install_snapshot(&mut self, leader: usize, follower: usize) -> bool {
        let source = self.group.leader(leader).replica;
        let is_follower = !self.group.replicas[follower].down && self.group.leader_on(follower).is_none();
        if is_follower {
            let [source, follower] = self.group.replicas.get_disjoint_mut([source, follower]).expect("they are two");
            follower.install(source);
        }
        is_follower
    }

    /// At the end, every controller has the same rows, and they load as the ledger that the judge has followed.
    pub fn compare_replicas(&mut self) {
        (0..self.group.replicas.len()).for_each(|replica| self.catch_up(replica, self.group.log.len()));
        self.group.replicas[0].restart(0);
        for replica in &self.group.replicas {
            self.checker.check_replica(replica);
            if replica.tables != self.group.replicas[0].tables {
                self.checker.violation(Violation::ReplicasDiffer, "their rows differ at the end".to_owned());
            }
        }
    }
}
