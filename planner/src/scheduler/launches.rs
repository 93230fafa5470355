//! Ends a job whose tasks wait for a node that never launched it. Otherwise it would idle until its time limit.
//!
//! The ledger says which launches are awaited, so a new leader keeps their deadlines and doubts no other job.

use berth_ledger::work::Budget;
use berth_ledger::{AllocationId, EndState, Outcome, Span};

use super::lifecycle::{first_unlaunched_node, stop};
use super::sessions::NodeSessions;
use super::sweep::Sweep;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;

/// How long every node of a job has to launch it.
const LAUNCH_TIMEOUT: Span = Span::from_secs(60);
/// The least that nodes get once they can be given their orders again, after an outage, a freeze or a step of the time.
const LAUNCH_GRACE_AFTER_RESUME: Span = Span::from_secs(20);

#[derive(Default)]
pub(super) struct LaunchWatch(Sweep<AllocationId>);

impl LaunchWatch {
    pub fn begin_round(&mut self) {
        self.0.request();
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, budget: Budget) -> bool {
        budget.run(|| {
            let next = self.0.next(|rest| view.running().awaiting_launch().range(rest).next().copied());
            next.map(|id| end_if_never_launched(view, sessions, time, id)).is_some()
        })
    }
}

fn end_if_never_launched(view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, id: AllocationId) {
    let (now, epoch) = (view.now(), view.ledger().header().epoch);
    let Some(job) = view.ledger().allocation(id) else { return };
    // A job from before a restore may have been launched long ago.
    let is_overdue = job.run().is_some_and(|run| run.epoch == epoch && run.started + LAUNCH_TIMEOUT <= now);
    // If none of its nodes is connected, the whole job may be running, and a stop would let it run twice.
    if is_overdue
        && time.resumed_at() + LAUNCH_GRACE_AFTER_RESUME <= now
        && sessions.timers().is_past_takeover_grace()
        && job.held_shares().any(|share| sessions.is_stably_connected(&share.node))
        && let Some(node) = first_unlaunched_node(sessions, job)
    {
        let reason = format!("node {node} did not launch it within {LAUNCH_TIMEOUT}");
        view.decide_or_report(|transaction| stop(transaction, sessions, id, Outcome::new(EndState::NodeFail, reason)));
    }
}
