//! Keeps a step of ledger time from cutting short the work that began while the time was disputed.

use std::collections::BTreeSet;

use berth_ledger::{
    Action, Allocation, AllocationId, ExceptionCause, Kind, MoveCause, Phase, Start, Time, Transaction, Window,
};

use crate::scheduler::lifecycle::{MoveError, fail_missed_window, rebook_as_promised, start_cutoff};
use crate::scheduler::repair::make_room::conflicting_allocations;
use crate::scheduler::repair::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::share::GpuCaps;

/// The time that is stepped over had passed before this work began, so it must not count against the work's limit.
pub(super) fn make_up_for_step(view: &mut LedgerView, sessions: &NodeSessions, step: Window, dispute_began: Time) {
    let began_in_dispute = |allocation: &Allocation| {
        matches!(&allocation.phase, Phase::Running(run) if run.started > dispute_began && run.recovered.is_none())
            && allocation.deadline() > Some(step.start)
            && allocation.submission.kind != Kind::Maintenance
            && !matches!(allocation.request().start, Start::At(_))
    };
    let running = view.ledger().started_by_end().iter().filter_map(|&(_, id)| view.ledger().allocation(id));
    // In order of id, so that a reservation is extended before the jobs inside it.
    for id in BTreeSet::from_iter(running.filter(|live| began_in_dispute(live)).map(|running| running.id)) {
        // The entry is dated before the step, since a window that has ended cannot be extended.
        let before_step = step.start.max(view.ledger().header().time);
        if view.decide_at(before_step, |transaction| extend_by_clock_step(transaction, sessions, id, step)).is_err() {
            view.notify(format!(
                "allocation {id} began while the time was disputed, and has no room to make up for the step of {}",
                step.length()
            ));
        }
    }
}

/// A booking in the way is placed again within its promise. If it cannot be, a flexible one goes back to the queue.
fn extend_by_clock_step(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    step: Window,
) -> Result<(), MoveError> {
    const CAUSE: ExceptionCause = ExceptionCause::Outage;
    let placement = transaction.ledger().live(id)?.placement().ok_or(MoveError::NoPlacement)?.clone();
    let extra = Window::starting(placement.window.end, step.length());
    let mut displaced = Vec::new();
    for other in conflicting_allocations(transaction, id, &placement, extra)? {
        let booked = transaction.ledger().allocation(other).filter(|other| matches!(other.phase, Phase::Booked(_)));
        let Some(booked) = booked.cloned() else { continue };
        if booked.submission.is_fixed() && start_cutoff(&booked) <= Some(step.end) {
            fail_missed_window(transaction, sessions, other, CAUSE)?;
        } else {
            let inside = unbook_with_jobs_inside(transaction, other, MoveCause::Repair(CAUSE))?;
            displaced.push((booked, inside));
        }
    }
    transaction.update(id, Action::ExtendForClockStep(step.length()))?;

    let ledger = transaction.ledger();
    let extended = ledger.live(id)?;
    let caps = GpuCaps::of(ledger, extended, ledger.header().time);
    if extended.placement().is_some_and(|placement| caps.violation(extra, placement).is_some()) {
        return Err(MoveError::NoPlacement);
    }
    for (booked, inside) in &displaced {
        if booked.submission.is_fixed() {
            place_again(transaction, sessions, booked, inside, CAUSE, Urgency::MayBreakPromise)?;
            continue;
        }
        let rebooked = transaction.with_savepoint(|transaction| rebook_as_promised(transaction, sessions, booked.id));
        if rebooked.is_err() && booked.promise.is_some() {
            transaction.update(booked.id, Action::WaivePromise(CAUSE))?;
        }
    }
    Ok(())
}
