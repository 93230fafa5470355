//! Lets a preemptible job run on when what it was to give way to has gone, if it has had no warning yet.
//!
//! This undoes a preemption. `placement::victims` chooses the jobs to preempt, and the ledger cuts their windows short.

use std::collections::BTreeSet;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{Action, AllocationId, Ledger, Payer, Phase, Span, Time};

use super::lifecycle::started_on;
use super::node_condition::node_is;
use super::sweep::Sweep;
use super::timekeeping::Timekeeper;
use super::view::{Freed, LedgerView, early_warning};
use crate::bisect::largest_satisfying;

/// Among the jobs that are due for a check, the one that would be warned first goes first.
#[derive(Default)]
pub(super) struct PreemptionReview {
    /// Those on whose nodes something has come free.
    beside_room: BTreeSet<(Time, AllocationId)>,
    /// Those who have more room under their caps.
    payers: BTreeSet<Payer>,
    all: Sweep<(Time, AllocationId)>,
}

impl PreemptionReview {
    pub fn note_freed(&mut self, view: &LedgerView, freed: &Freed) {
        if view.running().cut_short().is_empty() {
            return;
        }
        if freed.is_everywhere {
            self.all.request();
        }
        let jobs = freed.nodes.iter().flat_map(|node| started_on(view.ledger(), node));
        self.beside_room.extend(jobs.filter_map(|job| Some((early_warning(job)?, job.id))));
        self.payers.extend(freed.capped_payers.iter().cloned());
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, time: &Timekeeper, budget: Budget) -> bool {
        // While the time is disputed, it is not known which jobs have been warned.
        if time.is_disputed() || is_planted(Fault::NoPreemptionReview) {
            return false;
        }
        budget.run(|| {
            if let Some(payer) = self.payers.pop_first() {
                self.beside_room.extend(view.running().cut_short_of(&payer).inspect(|_| work::count(Work::Lookup, 1)));
                return true;
            }
            let next_of_all = || self.all.next(|rest| view.running().cut_short().range(rest).next().copied());
            let Some((_, id)) = self.beside_room.pop_first().or_else(next_of_all) else { return false };
            view.decide_or_report(|transaction| match later_end(transaction.ledger(), id) {
                Some(end) => transaction.update(id, Action::MoveEnd(end)),
                None => Ok(()),
            });
            true
        })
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
