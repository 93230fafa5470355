//! Looks at the running reservations once a round: renews those that nodes have lost, and releases those left unused.

use std::collections::BTreeSet;

use berth_ledger::{Action, Allocation, EndState, Ledger, Outcome, Run};

use super::lifecycle::{after_restore, renewals, stop};
use super::sessions::NodeSessions;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;
use crate::reservation::running_reservation;

/// For the nodes that have lost a reservation again since it was last renewed there.
pub(super) fn renew_on_nodes_that_lost_them(view: &mut LedgerView, sessions: &NodeSessions) {
    let ledger = view.ledger();
    let mut lost = BTreeSet::new();
    for reservation in view.running().reservations().iter().filter_map(|&id| ledger.allocation(id)) {
        for renewal in running_reservation(reservation).into_iter().flat_map(|run| &run.renewals) {
            if renewals::was_released_early(ledger, sessions, reservation, &renewal.node) {
                lost.insert((reservation.id, renewal.node.clone()));
            }
        }
    }
    for (id, node) in lost {
        view.decide_or_report(|transaction| renewals::renew(transaction, id, &node));
    }
}

/// The ledger has the time since which each has stood unused. After an outage, each gets the whole grace again.
pub(super) fn release_unused(view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper) {
    let (now, grace) = (view.now(), view.ledger().policy().unused_reservation_grace);
    for id in view.running().reservations().clone() {
        let Some(reservation) = view.ledger().allocation(id) else { continue };
        let Some(run) = reservation.run() else { continue };
        let is_counting = grace.is_some() && is_unused(view.ledger(), sessions, reservation, run);
        let unused_since = is_counting.then(|| run.unused_since.unwrap_or(now).max(time.end_of_last_outage()));
        if let Some((since, grace)) = unused_since.zip(grace)
            && since + grace <= now
        {
            let outcome =
                Outcome::new(EndState::Completed, format!("released, since nothing had run in it for {grace}"));
            view.decide_or_report(|transaction| stop(transaction, sessions, id, outcome));
        } else if unused_since != run.unused_since {
            view.decide_or_report(|transaction| transaction.update(id, Action::SetUnusedSince(unused_since)));
        }
    }
}

fn is_unused(ledger: &Ledger, sessions: &NodeSessions, reservation: &Allocation, run: &Run) -> bool {
    run.steps.is_empty()
        && ledger.jobs_inside(reservation.id).next().is_none()
        && !after_restore::may_have_forgotten_steps(ledger, sessions, reservation)
}
