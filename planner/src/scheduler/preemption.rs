//! Lets a preemptible job run on when what it was to give way to has gone, if it has had no warning yet.

use std::collections::BTreeSet;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{Action, Allocation, AllocationId, ApplyError, Ledger, Phase, Span, Time, Transaction};

use super::Scheduler;
use super::sessions::silence::NodeSessions;
use crate::placement::placer::largest_satisfying;

/// What one call may do before requests and heartbeats get their turn.
const MAX_CHECKS_PER_TICK: usize = 256;

/// All of it follows from the ledger.
#[derive(Default)]
pub(crate) struct Reprieves {
    /// Running preemptible jobs whose windows end before their limits.
    cut_short: BTreeSet<AllocationId>,
    /// Something has come free since the last pass over them began.
    is_due: bool,
    /// The rest of that pass. The job that would be warned first comes last.
    unchecked: Vec<AllocationId>,
}

impl Reprieves {
    pub fn note(&mut self, job: &Allocation) {
        if job.request().options.preemptible && matches!(job.phase, Phase::Running(_)) && job.is_cut_short() {
            self.cut_short.insert(job.id);
        } else {
            self.cut_short.remove(&job.id);
        }
    }
}

impl Scheduler {
    /// True if there is more to do at once.
    pub(crate) fn grant_reprieves(&mut self) -> bool {
        self.reprieves.is_due |= self.capacity_freed;
        // Disputed time does not tell who has been warned.
        if self.is_paused() || is_planted(Fault::NoReprieve) {
            return false;
        }
        if self.reprieves.unchecked.is_empty() && std::mem::take(&mut self.reprieves.is_due) {
            let warning = |id| self.ledger.allocation(id).and_then(|job| Some(job.warning_time(job.deadline()?)));
            self.reprieves.unchecked.extend(&self.reprieves.cut_short);
            self.reprieves.unchecked.sort_by_cached_key(|&id| std::cmp::Reverse((warning(id), id)));
        }
        for _ in 0..MAX_CHECKS_PER_TICK {
            let Some(id) = self.reprieves.unchecked.pop() else { return self.reprieves.is_due };
            self.decide_or_report(|transaction, _| match later_end(transaction.ledger(), id) {
                Some(end) => transaction.update(id, Action::MoveEnd(end)),
                None => Ok(()),
            });
        }
        true
    }
}

/// Its limit, or the next thing in its way.
fn later_end(ledger: &Ledger, id: AllocationId) -> Option<Time> {
    let job = ledger.allocation(id).filter(|job| matches!(job.phase, Phase::Running(_)))?;
    let (placement, node) = (job.placement()?, |share: &berth_ledger::Share| ledger.fleet().node(share.node.as_str()));
    let mut nodes = placement.shares.iter().filter_map(node);
    if job.warning_time(job.deadline()?) <= ledger.header().time
        || nodes.any(|node| node.condition.silent || node.condition.unreconciled)
    {
        return None;
    }
    let end = |more| placement.window.end + Span::from_millis(more);
    let fits = |more| {
        ledger.check_free_until(placement, end(more)).is_ok()
            && ledger.caps_allow_until(&job.submission, placement, end(more))
    };
    let most = (placement.window.start + job.request().limit).since(placement.work_end()).millis();
    (most > 0 && fits(1)).then(|| end(if fits(most) { most } else { largest_satisfying(1..=most, fits) }))
}

/// Once every node has stored the later end in time, the earlier one can no longer be why the job ends.
pub(crate) fn confirm_end(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    job: &Allocation,
) -> Result<(), ApplyError> {
    let Some(earlier) = job.run().and_then(|run| run.earlier_deadline) else { return Ok(()) };
    let knows = |node| contacts.report(node, job).is_some_and(|report| Some(report.stored_end) == job.deadline());
    if transaction.ledger().header().time < job.warning_time(earlier) && job.held_shares().all(|it| knows(&it.node)) {
        transaction.update(job.id, Action::ConfirmEnd)?;
    }
    Ok(())
}
