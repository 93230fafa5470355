//! Looks after reservations: renews those that nodes have lost, releases those left unused, and empties those that end.

use std::collections::BTreeSet;

use berth_ledger::work::Budget;
use berth_ledger::{Action, Allocation, AllocationId, EndState, Ledger, Outcome, Run};

use super::lifecycle::{after_restore, renewals, stop, stop_job_inside};
use super::sessions::NodeSessions;
use super::sweep::Sweep;
use super::timekeeping::Timekeeper;
use super::view::{Emptying, LedgerView};
use crate::reservation::running_reservation;

/// Looks at the running reservations once a round.
#[derive(Default)]
pub(super) struct ReservationWatch(Sweep<AllocationId>);

impl ReservationWatch {
    pub fn begin_round(&mut self) {
        self.0.request();
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, budget: Budget) -> bool {
        budget.run(|| {
            let next = self.0.next(|rest| view.running().reservations().range(rest).next().copied());
            let Some(id) = next else { return false };
            renew_on_nodes_that_lost_it(view, sessions, id);
            if !time.is_disputed() {
                release_if_unused(view, sessions, time, id);
            }
            true
        })
    }
}

/// Stops the jobs inside the reservations that have ended, those with devices first. True if there may be more.
pub(super) fn empty_ended(view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
    let mut last = AllocationId(0);
    budget.run(|| {
        let Some((id, emptying)) = view.agenda_mut().next_to_empty(last) else { return false };
        last = id;
        let next = view.ledger().jobs_by_reservation().get_next(&(id, emptying.next.0, emptying.next.1));
        if let Some(&(_, is_queued, job)) = next.filter(|(reservation, ..)| *reservation == id) {
            view.agenda_mut().resume_emptying(id, Emptying { next: (is_queued, AllocationId(job.0 + 1)), ..emptying });
            let is_held = view.ledger().allocation(job).is_some_and(|job| job.held.is_some());
            if !(is_queued && is_held && emptying.spares_held_jobs) {
                view.decide_or_report(|transaction| stop_job_inside(transaction, sessions, id, job));
            }
        }
        true
    })
}

/// For the nodes that have lost the reservation again since it was last renewed there.
fn renew_on_nodes_that_lost_it(view: &mut LedgerView, sessions: &NodeSessions, id: AllocationId) {
    let ledger = view.ledger();
    let Some(reservation) = ledger.allocation(id) else { return };
    let renewed = running_reservation(reservation).into_iter().flat_map(|run| run.renewals.iter());
    let lost = renewed.filter(|renewal| renewals::was_released_early(ledger, sessions, reservation, &renewal.node));
    for node in BTreeSet::from_iter(lost.map(|renewal| renewal.node.clone())) {
        view.decide_or_report(|transaction| renewals::renew(transaction, id, &node));
    }
}

/// The ledger has the time since which it has stood unused. After an outage, it gets the whole grace again.
fn release_if_unused(view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, id: AllocationId) {
    let (now, grace) = (view.now(), view.ledger().policy().unused_reservation_grace);
    let Some((reservation, run)) = view.ledger().allocation(id).and_then(|it| Some((it, it.run()?))) else { return };
    let is_counting = grace.is_some() && is_unused(view.ledger(), sessions, reservation, run);
    let unused_since = is_counting.then(|| run.unused_since.unwrap_or(now).max(time.end_of_last_outage()));
    if let Some((since, grace)) = unused_since.zip(grace)
        && since + grace <= now
    {
        let outcome = Outcome::new(EndState::Completed, format!("released, since nothing had run in it for {grace}"));
        view.decide_or_report(|transaction| stop(transaction, sessions, id, outcome));
    } else if unused_since != run.unused_since {
        view.decide_or_report(|transaction| transaction.update(id, Action::SetUnusedSince(unused_since)));
    }
}

fn is_unused(ledger: &Ledger, sessions: &NodeSessions, reservation: &Allocation, run: &Run) -> bool {
    run.steps.is_empty()
        && ledger.jobs_inside(reservation.id).next().is_none()
        && !after_restore::may_have_forgotten_steps(ledger, sessions, reservation)
}
