//! Shows each committed entry to every check, and compares the replicas with what was decided.

use berth_ledger::{Allocation, AllocationId, Change, ClockState, Entry, Kind, Node, Payer};
use berth_planner::NodeOperation;

use super::checker::Checker;
use super::violation::Violation;
use crate::call::{Call, Op, USERS};
use crate::group::Replica;
use crate::stats::Seen;
use crate::time::Millis;

impl Checker {
    pub fn committed(&mut self, entry: &Entry, decided: Millis, calls: &[Call]) {
        self.decided = decided;
        self.stats.see(Seen::EntriesCommitted);
        let asked = self.check_keys(entry, calls);
        entry.changes.iter().for_each(|change| self.note(change, calls));
        self.check_none_is_left_cut_short(entry);
        let applied = match self.ledger.apply(entry) {
            Ok(applied) => applied,
            Err(refusal) => {
                return self.violation(Violation::ReplicasDiffer, format!("one took what is refused: {refusal}"));
            }
        };
        applied.allocations.iter().for_each(|diff| self.milestones.note(&diff.after));
        let op = asked.map(|call| &calls[call].op);
        for diff in &applied.allocations {
            self.check_complete(&diff.after);
            self.check_exclusive(&diff.after);
            self.note_recorded(diff, asked.is_some());
            if self.follow_recovery(diff, entry) {
                continue;
            }
            self.check_promise(diff, op);
            self.check_sharing(diff);
            self.check_admission(diff, asked.map(|call| &calls[call]));
            self.check_array(&diff.after);
            self.check_victim(diff, entry);
            self.check_reservation(diff, calls);
            self.follow_attempt(diff, entry, asked.is_some() || is_ended_by_resume(&diff.after, calls));
        }
        self.note_unopposed();
    }

    fn note(&mut self, change: &Change, calls: &[Call]) {
        match change {
            Change::PutNode(node) => {
                self.check_drains(node, calls);
                self.note_node(node);
            }
            Change::SetPolicy(_) if self.ledger.policy().sharing.accounts.is_empty() => {
                self.booked_before_the_policy = self.ledger.header().next_id.0 > 1;
            }
            Change::RemoveNode(_) => self.stats.see(Seen::NodesRemoved),
            Change::SetClock(ClockState::Disputed) if self.ledger.header().clock != ClockState::Disputed => {
                self.stats.see(Seen::ClocksDisputed);
            }
            Change::SetClock(_) => self.time.settled = Some(self.now),
            _ => {}
        }
    }

    fn note_node(&mut self, Node { spec, condition: is }: &Node) {
        let Some(was) = self.ledger.fleet().node(spec.name.as_str()).map(|node| &node.condition) else { return };
        self.stats.see_if(is.drain.is_some() && was.drain.is_none(), Seen::NodesDrained);
        self.stats.see_if(is.strays != was.strays && is.strays != Default::default(), Seen::StraysReported);
        self.stats.see_if(is.dead && !was.dead, Seen::NodesDeclaredDead);
        let (number, was) = (self.node_number(&spec.name), was.clone());
        self.follow_silence(number, &was, is);
        if is.dead {
            self.damage(number, self.decided);
        } else if is.silent && !was.silent && !self.ledger.header().restored {
            self.stats.see(Seen::NodesSilent);
            if !self.was_recently_cut_off(number) {
                self.violation(
                    Violation::Disturbed,
                    format!("{} is called silent through no fault of its own", spec.name),
                );
            }
        }
    }

    /// For a replica that has applied the whole log.
    pub fn check_replica(&mut self, replica: &Replica) {
        self.check_durable(replica);
        let (ours, theirs) = (&self.ledger, &replica.state.ledger);
        let (mut payers, now) = (USERS.iter().map(|user| Payer::User(user.parse().unwrap())), ours.header().time);
        if ours.header() != theirs.header()
            || ours.policy() != theirs.policy()
            || payers.any(|payer| ours.charge(&payer, now) != theirs.charge(&payer, now))
            || !ours.fleet().nodes().eq(theirs.fleet().nodes())
            || !ours.allocations_from(AllocationId(0)).eq(theirs.allocations_from(AllocationId(0)))
        {
            self.violation(
                Violation::ReplicasDiffer,
                format!("a ledger is not as decided, at index {}", replica.applied),
            );
        }
    }
}

/// A resume ends the maintenance that is under way on its node, and records its key only in a later entry.
fn is_ended_by_resume(allocation: &Allocation, calls: &[Call]) -> bool {
    let is_on = |node| allocation.placement().is_some_and(|placement| placement.share_index(node).is_some());
    let mut unanswered = calls.iter().filter(|call| call.answer.is_none());
    allocation.submission.kind == Kind::Maintenance
        && unanswered.any(|call| matches!(&call.op, Op::Maintain(node, NodeOperation::Resume { .. }) if is_on(node)))
}
