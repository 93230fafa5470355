//! Finds the bookings that no longer fit their nodes, and decides when each must move.

use berth_ledger::{
    AllocationId, ExceptionCause, FitError, Kind, Ledger, MoveCause, NodeName, Phase, START_TOLERANCE, Span, Time,
};

use super::gpu_swaps::swap_faulty_gpus;
use super::rebook::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::lifecycle::{MoveError, after_restore, cause_of_unfit, waive_promise_once};
use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::share::denied_access;

/// A booking on a silent node looks for other devices once its start is this near.
const EARLY_REPAIR_LEAD: Span = Span::from_secs(120);

/// A node on which something is left to repair is looked at again in the next round.
pub fn repair_troubled_nodes(view: &mut LedgerView, sessions: &NodeSessions) {
    let is_mass_silence = sessions.timers().is_mass_silence();
    for name in view.agenda_mut().take_troubled_nodes() {
        if move_bookings_off(view, sessions, &name, is_mass_silence) {
            view.agenda_mut().schedule_repairs([name]);
        }
    }
}

/// True if some booking that does not fit the node is still there, or a reservation still has a faulty GPU on it.
pub fn move_bookings_off(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    name: &NodeName,
    is_mass_silence: bool,
) -> bool {
    let mut has_more = swap_faulty_gpus(view, sessions, name);
    let is_given_up = node_is(view.ledger(), name, |condition| condition.is_given_up());
    let booked = view.ledger().holders(name).filter(|holder| holder.run().is_none());
    for id in Vec::from_iter(booked.map(|holder| holder.id)) {
        let Some((unfit, start)) = why_unfit(view.ledger(), id, name) else { continue };
        let may_pass = match unfit {
            FitError::SilentNode(_) => !is_given_up && !sessions.timers().is_past_silence_grace(name),
            FitError::StrayWork(_) => true,
            _ => false,
        };
        let cause = cause_of_unfit(view.ledger().fleet(), &unfit);
        if !may_pass {
            repair_booking(view, sessions, id, cause, Urgency::MayBreakPromise);
        } else if !is_mass_silence && start <= view.now() + EARLY_REPAIR_LEAD {
            repair_booking(view, sessions, id, cause, Urgency::WithinPromise);
        }
        has_more |= why_unfit(view.ledger(), id, name).is_some();
    }
    has_more
}

/// Places one booking again. If there is nowhere for it to go, it stays as it is.
pub fn repair_booking(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    id: AllocationId,
    cause: ExceptionCause,
    urgency: Urgency,
) {
    let Some(allocation) = view.ledger().allocation(id).cloned() else { return };
    let Phase::Booked(old) = &allocation.phase else { return };
    if allocation.submission.is_fixed() {
        // It may have started since the backup, on the nodes that have yet to say so.
        if old.window.start <= view.now() && after_restore::is_on_awaited_node(view.ledger(), sessions, &allocation) {
            return;
        }
        if view.now() > old.window.start + START_TOLERANCE {
            view.decide_or_report(|transaction| waive_promise_once(transaction, id, cause));
        }
    }
    let moved = view.decide(|transaction| {
        let inside = unbook_with_jobs_inside(transaction, id, MoveCause::Repair(cause))?;
        place_again(transaction, sessions, &allocation, &inside, cause, urgency)
    });
    if let Err(MoveError::Refused(error)) = moved {
        view.report_refused_plan(id, &error);
    }
}

/// Why a booking could not start on this node as things are, and when it is due to start.
fn why_unfit(ledger: &Ledger, id: AllocationId, node: &NodeName) -> Option<(FitError, Time)> {
    let allocation = ledger.allocation(id).filter(|allocation| allocation.submission.kind != Kind::Maintenance)?;
    let Phase::Booked(placement) = &allocation.phase else { return None };
    let scope = ledger.scope(allocation.request().options.within).ok()?;
    let share = &placement.shares[placement.share_index(node)?];
    let unfit = if denied_access(ledger, allocation, placement).is_some() {
        FitError::NoAccess(node.clone())
    } else if let Err(unfit) = scope.fleet().check_fit(share, &allocation.request().resources) {
        unfit
    } else {
        // Each share may fit a node that has lost memory, while together they do not.
        let (located, _, timeline) = scope.locate(share).ok()?;
        let peak_mib = timeline.peak_memory_mib(placement.window, Time::MIN);
        (peak_mib > located.spec.bookable_memory_mib()).then(|| FitError::Mismatch(node.clone()))?
    };
    Some((unfit, placement.window.start))
}
