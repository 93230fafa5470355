//! Lets a preemptible job run on when what it was to give way to has gone, if it has had no warning yet.
//!
//! This undoes a preemption. `placement::victims` chooses the jobs to preempt, and the ledger cuts their windows short.

use std::cmp::Reverse;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::work::Budget;
use berth_ledger::{Action, AllocationId, Ledger, Phase, Span, Time};

use super::node_condition::node_is;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;
use crate::bisect::largest_satisfying;

/// A pass over the running jobs that have been cut short.
#[derive(Default)]
pub(super) struct PreemptionReview {
    /// Something has come free since the last pass began.
    is_due: bool,
    /// The rest of that pass. The job that would be warned first comes last.
    unchecked: Vec<AllocationId>,
}

impl PreemptionReview {
    /// True if there is more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, time: &Timekeeper, budget: Budget) -> bool {
        self.is_due |= view.agenda().has_capacity_freed();
        // While the time is disputed, it is not known which jobs have been warned.
        if time.is_disputed() || is_planted(Fault::NoPreemptionReview) {
            return false;
        }
        if self.unchecked.is_empty() && std::mem::take(&mut self.is_due) {
            let warning_time =
                |id| view.ledger().allocation(id).and_then(|job| Some(job.warning_time(job.deadline()?)));
            self.unchecked.extend(view.running().cut_short());
            self.unchecked.sort_by_cached_key(|&id| Reverse((warning_time(id), id)));
        }
        let has_more = budget.run(|| {
            let Some(id) = self.unchecked.pop() else { return false };
            view.decide_or_report(|transaction| match later_end(transaction.ledger(), id) {
                Some(end) => transaction.update(id, Action::MoveEnd(end)),
                None => Ok(()),
            });
            true
        });
        has_more || self.is_due
    }
}

/// The end that the job could have now, if that is later: its limit, or the start of the next thing in its way.
fn later_end(ledger: &Ledger, id: AllocationId) -> Option<Time> {
    let job = ledger.allocation(id).filter(|job| matches!(job.phase, Phase::Running(_)))?;
    let placement = job.placement()?;
    let was_warned = job.warning_time(job.deadline()?) <= ledger.header().time;
    let is_out_of_touch = |node| node_is(ledger, node, |condition| condition.silent || condition.unreconciled);
    if was_warned || placement.shares.iter().any(|share| is_out_of_touch(&share.node)) {
        return None;
    }
    let end_after = |more_ms| placement.window.end + Span::from_millis(more_ms);
    let fits = |more_ms| {
        let end = end_after(more_ms);
        ledger.check_free_until(placement, end).is_ok() && ledger.caps_allow_until(&job.submission, placement, end)
    };
    let missing_ms = (placement.window.start + job.request().limit).since(placement.work_end()).millis();
    if missing_ms == 0 || !fits(1) {
        return None;
    }
    Some(end_after(if fits(missing_ms) { missing_ms } else { largest_satisfying(1..=missing_ms, fits) }))
}
