//! A log that behaves as Raft promises, between a leader's commit queue and the replicas.

use berth_controller::leader::core::{CommitAction, CommitResult};
use berth_controller::state::{Declined, Effects};
use prost::bytes::Bytes;

use crate::checks::Violation;
use crate::faults::Fault;
use crate::group::{Proposal, ReplyTo, Slot};
use crate::stats::Seen;
use crate::world::{Event, World, trace};

impl World {
    /// Does what the leader's commit queue asks for.
    pub fn perform(&mut self, number: usize, action: CommitAction<ReplyTo>) {
        match action {
            CommitAction::Append(proposal) => self.append(number, &proposal),
            CommitAction::AppendAgain(proposals) => proposals.iter().for_each(|proposal| self.append(number, proposal)),
            CommitAction::Deliver(replies) => replies.into_iter().for_each(|reply| self.deliver(number, reply)),
        }
    }

    fn append(&mut self, number: usize, bytes: &Bytes) {
        let delay = if self.maybe_inject(Fault::CommitDelayed, 15) { 100..1500 } else { 1..20 };
        let earliest = self.now + self.rng.u64(delay);
        let leader = self.group.leader(number);
        leader.in_flight.push_back(leader.proposals[bytes].clone());
        leader.last_commit = leader.last_commit.max(earliest);
        let commit = leader.last_commit;
        self.at(commit, Event::Commit(number));
    }

    /// Raft settles the leader's oldest proposal in flight.
    pub fn commit(&mut self, number: usize) {
        if self.group.leading != Some(number) {
            return;
        }
        let leader = self.group.leader(number);
        if leader.frozen_until > self.now {
            let thaw = leader.frozen_until;
            return self.at(thaw, Event::Commit(number));
        }
        let Some(proposal) = leader.in_flight.pop_front() else { return };
        if proposal.leader != number {
            // An earlier leader's straggler, whose result nobody waits for.
            self.apply_at_leader(number, proposal);
            return;
        }
        let result = if self.maybe_inject(Fault::LeaseExpired, 30) {
            self.expire_lease(number);
            CommitResult::LeaseExpired
        } else {
            self.apply_at_leader(number, proposal).map_or(CommitResult::Applied, CommitResult::Declined)
        };
        match self.group.leader(number).commit_queue.on_result(result) {
            Ok(action) => self.perform(number, action),
            Err(_) => return self.restart_leadership(number),
        }
        self.watch_for_failures();
    }

    /// The oldest proposal has been refused. The lease may have come back in time for any of the later ones.
    fn expire_lease(&mut self, number: usize) {
        for later in std::mem::take(&mut self.group.leader(number).in_flight) {
            if self.rng.bool() {
                self.apply_at_leader(number, later);
            }
        }
    }

    fn apply_at_leader(&mut self, number: usize, proposal: Proposal) -> Option<Declined> {
        self.group.log.push(Slot { proposal, rows: None });
        let replica = self.group.leader(number).replica;
        let effects = self.apply_next(replica);
        let committed = self.group.replicas[replica].state.clone();
        self.group.leader(number).core.share_committed(&committed);
        self.serve_relay(replica);
        for follower in 0..self.group.holders.len() {
            if follower != replica && !self.group.holders[follower].sessions.is_empty() {
                self.after(1..=8, Event::KeepUp(follower));
            }
        }
        effects.declined
    }

    pub fn catch_up(&mut self, replica: usize, index: usize) {
        while self.group.replicas[replica].applied < index {
            self.apply_next(replica);
        }
        self.serve_relay(replica);
    }

    /// The first replica to apply a proposal shows it to the checker. All others must write the same rows.
    fn apply_next(&mut self, number: usize) -> Effects {
        let replica = &mut self.group.replicas[number];
        let (index, slot) = (replica.applied + 1, &mut self.group.log[replica.applied]);
        let mut effects = replica.apply(&slot.proposal.bytes);
        effects.nodes_to_tell.iter().for_each(|node| self.group.holders[number].relay.wake(node));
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
                slot.rows = Some(std::mem::take(&mut effects.rows));
            }
        }
        effects
    }

    /// A deposed leader gets no entries, or it would know that it is deposed.
    fn gets_entries(&self, replica: usize) -> bool {
        self.group.is_follower(replica) && self.group.holders[replica].cut_off_until <= self.now
    }

    pub fn keep_up(&mut self, replica: usize) {
        if self.gets_entries(replica) && self.group.holders[replica].lags_until <= self.now {
            self.catch_up(replica, self.group.log.len());
        }
    }

    /// Even a follower that lags applies some entries now and then.
    pub fn follow(&mut self, replica: usize) {
        if self.gets_entries(replica) {
            let index = self.rng.usize(self.group.replicas[replica].applied..=self.group.log.len());
            self.catch_up(replica, index);
        }
        self.after(100..=20_000, Event::Follow(replica));
    }

    pub fn install_snapshot(&mut self, leader: usize, follower: usize) -> bool {
        let source = self.group.leader(leader).replica;
        let is_follower = self.gets_entries(follower);
        if is_follower {
            let [source, target] = self.group.replicas.get_disjoint_mut([source, follower]).expect("they are two");
            target.install(source);
            self.group.holders[follower].relay.wake_all();
            self.serve_relay(follower);
        }
        is_follower
    }

    /// At the end, every controller has the same rows, and they load as the ledger that the checker has followed.
    pub fn compare_replicas(&mut self) {
        (0..self.group.replicas.len()).for_each(|replica| self.catch_up(replica, self.group.log.len()));
        self.group.replicas[0].restart(0);
        for replica in &self.group.replicas {
            self.checker.check_replica(replica);
            if replica.state.live_index != self.group.replicas[0].state.live_index {
                self.checker.violation(Violation::ReplicasDiffer, "an index differs from a fresh one".to_owned());
            }
            if replica.tables != self.group.replicas[0].tables {
                self.checker.violation(Violation::ReplicasDiffer, "their rows differ at the end".to_owned());
            }
        }
    }
}
