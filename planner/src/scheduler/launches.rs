//! Ends a job whose ranks wait for a node that never launched it. It would idle to its limit.
//!
//! The ledger says which launches are awaited, so a new leader keeps their deadlines and doubts no other job.

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, NodeName, Outcome, Phase, Span, Transaction,
};

use super::Scheduler;
use super::lifecycle::stop::stop;
use super::sessions::silence::NodeSessions;

/// How long every node of a job has to launch it.
const LAUNCH_TIMEOUT: Span = Span::from_secs(60);
/// What they have at least once they can get their orders again, after an outage, a freeze or a step of the time.
const LAUNCH_GRACE_AFTER_RESUME: Span = Span::from_secs(20);

pub(crate) fn start(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    transaction.update(id, Action::Start)?;
    let job = transaction.ledger().live(id)?;
    if job.held_shares().nth(1).is_some() && job.main_step().is_some_and(|step| step.tasks.len() > 1) {
        transaction.update(id, Action::AwaitLaunch(true))?;
    }
    Ok(())
}

pub(crate) fn confirm_launch(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    job: &Allocation,
) -> Result<(), ApplyError> {
    if awaits_launch(job) && first_unlaunched(contacts, job).is_none() {
        transaction.update(job.id, Action::AwaitLaunch(false))?;
    }
    Ok(())
}

pub(crate) fn awaits_launch(job: &Allocation) -> bool {
    matches!(&job.phase, Phase::Running(run) if run.awaits_launch)
}

fn first_unlaunched(contacts: &NodeSessions, job: &Allocation) -> Option<NodeName> {
    let has_launched = |node: &NodeName| contacts.report(node, job).is_some_and(|it| it.steps.contains_key(&0));
    job.main_step()?.tasks.into_iter().map(|(node, _)| node).find(|node| !has_launched(node))
}

impl Scheduler {
    pub(crate) fn end_failed_launches(&mut self) {
        let (now, epoch) = (self.now(), self.ledger.header().epoch);
        if now < self.resumed + LAUNCH_GRACE_AFTER_RESUME || !self.contacts.is_past_takeover_grace() {
            return;
        }
        for id in self.launching.clone() {
            let Some(job) = self.ledger.allocation(id) else { continue };
            // After a restore the job may have been launched long ago.
            let is_overdue = job.run().is_some_and(|run| run.epoch == epoch && run.started + LAUNCH_TIMEOUT <= now);
            // With no node that answers, the whole job may be running, and a stop would let it run twice.
            if is_overdue
                && job.held_shares().any(|share| self.contacts.is_stably_connected(&share.node))
                && let Some(node) = first_unlaunched(&self.contacts, job)
            {
                let reason = format!("node {node} did not launch it within {LAUNCH_TIMEOUT}");
                let outcome = Outcome::new(EndState::NodeFail, reason);
                self.decide_or_report(|transaction, contacts| stop(transaction, contacts, id, outcome));
            }
        }
    }
}
