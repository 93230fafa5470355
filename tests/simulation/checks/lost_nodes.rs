//! A silent node is lost on time. Work that has other nodes then stops waiting for it, and other work does not.

use berth_ledger::{Action, Allocation, AllocationId, Change, Entry, Node, NodeCondition, Phase};

use super::checker::Checker;
use super::violation::Violation;
use crate::stats::Seen;
use crate::time::Millis;

/// How long the leader waits for a node that is expected back.
const LONG_WAIT: Millis = 600_000;
/// Enough for a leader to hear every node that it can, and to commit what follows.
const TIME_TO_ACT: Millis = 45_000;

impl Checker {
    pub fn leader_is_steady_from(&mut self, time: Millis) {
        self.steady_since = self.steady_since.max(time);
    }

    fn time_to_loss(&self, condition: &NodeCondition) -> Millis {
        if condition.expected_back { LONG_WAIT } else { self.timeouts.dead_after.millis() }
    }

    pub(super) fn follow_silence(&mut self, node: usize, was: &NodeCondition, is: &NodeCondition) {
        if is.silent && !was.silent {
            self.nodes[node].silent_since = self.decided;
        }
        if is.lost && !was.lost {
            self.stats.see(Seen::NodesLost);
            self.nodes[node].lost_since = self.decided;
            let unheard = self.decided - self.nodes[node].silent_since + self.timeouts.silent_after.millis();
            if unheard < self.time_to_loss(is) && !self.ledger.header().may_be_restored() {
                self.violation(Violation::LostNode, format!("n{node} is lost after only {unheard} ms"));
            }
        }
    }

    /// Call it only while there is a leader.
    pub fn check_silent_nodes(&mut self) {
        let is_long_since = |time: Millis| time.max(self.steady_since) + TIME_TO_ACT < self.now;
        let history = |node: &Node| &self.nodes[self.node_number(&node.spec.name)];
        let is_awaited = |condition: &NodeCondition| condition.silent && !condition.dead && !condition.lost;
        let overdue = self.ledger.fleet().nodes().filter(|node| is_awaited(&node.condition)).find(|node| {
            is_long_since(history(node).silent_since.max(self.steady_since) + self.time_to_loss(&node.condition))
        });
        let is_kept = |job: &&std::sync::Arc<Allocation>| {
            let nodes = || job.held_shares().filter_map(|share| self.ledger.fleet().node(share.node.as_str()));
            let answers =
                |node: &Node| !node.condition.silent && is_long_since(history(node).cut_off_until.unwrap_or(0));
            matches!(job.phase, Phase::Running(_))
                && job.submission.kind.is_job()
                && nodes().any(|node| node.condition.lost && is_long_since(history(node).lost_since))
                && nodes().any(|node| answers(node))
                && nodes().all(|node| !node.condition.unreconciled)
        };
        let kept = self.ledger.allocations_from(AllocationId(0)).find(is_kept);
        let overdue = overdue.map(|node| format!("{} is still not lost", node.spec.name));
        let kept = kept.map(|job| format!("job {} still waits for a lost node", job.id));
        if let Some(detail) = overdue.or(kept) {
            self.violation(Violation::LostNode, detail);
        }
    }

    /// A job that none of its nodes has stopped is not run again before its window ends, unless a person says so.
    pub(super) fn check_not_rerun_early(&mut self, before: &Allocation, entry: &Entry, by_request: bool) {
        let Some(run) = before.run() else { return };
        let does = |wanted: fn(&Action) -> bool| {
            entry
                .changes
                .iter()
                .any(|change| matches!(change, Change::Update { id, action, .. } if *id == before.id && wanted(action)))
        };
        let is_dead = |share: &berth_ledger::Share| {
            self.ledger.fleet().node(share.node.as_str()).is_some_and(|node| node.condition.dead)
        };
        let was_asked =
            by_request || self.writes.requeued.contains(&before.id) || run.placement.shares.iter().any(is_dead);
        let is_whole = !run.released.any() && !does(|action| matches!(action, Action::Release { .. }));
        let repeats =
            does(|action| matches!(action, Action::Abandon { .. })) && does(|action| *action == Action::Requeue);
        if repeats && is_whole && !was_asked && entry.time < run.placement.window.end {
            self.violation(
                Violation::LostNode,
                format!("job {} is run again while all of it may be running", before.id),
            );
        }
    }
}
