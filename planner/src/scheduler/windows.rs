//! Starts bookings when their windows begin, and ends allocations when their windows are over.

use berth_ledger::{
    Allocation, AllocationId, ApplyError, EndState, ExceptionCause, Ledger, Outcome, Phase, START_TOLERANCE, Span, Time,
};
use imbl::OrdSet;

use super::lifecycle::{
    after_restore, cause_of_unfit, fail_missed_window, give_up_on_silent_nodes, is_ready_to_start, start, start_cutoff,
    stop, waive_promise_once,
};
use super::repair::{Urgency, repair_booking};
use super::sessions::NodeSessions;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;
use crate::share::denied_access;

/// How long a new leader lets agents find it, before it treats a booking on their nodes as stuck.
const RECONNECT_GRACE: Span = Span::from_secs(4);

/// The next time at which a window begins or ends.
pub(super) fn next_edge(view: &LedgerView) -> Option<Time> {
    let after_now = (view.now(), AllocationId(u64::MAX))..;
    let edges = [view.ledger().booked_by_start(), view.ledger().started_by_end()];
    edges.into_iter().filter_map(|edges| edges.range(after_now.clone()).next()).map(|&(time, _)| time).min()
}

fn due_by(now: Time, edges: &OrdSet<(Time, AllocationId)>) -> Vec<AllocationId> {
    edges.range(..=(now, AllocationId(u64::MAX))).map(|&(_, id)| id).collect()
}

/// Ends reservations on time. A job is ended by its own nodes, unless they are silent.
pub(super) fn end_due_allocations(view: &mut LedgerView, sessions: &NodeSessions) {
    let due = due_by(view.now(), view.ledger().started_by_end());
    if due.is_empty() {
        return;
    }
    let may_give_up = sessions.timers().is_past_takeover_grace() && !sessions.timers().is_mass_silence();
    for id in due {
        view.decide_or_report(|transaction| {
            // A job may have ended with its reservation.
            let Some(allocation) = transaction.ledger().allocation(id) else { return Ok(()) };
            if after_restore::awaits_nodes(transaction.ledger(), sessions, allocation) {
                return Ok(());
            }
            if !allocation.submission.kind.is_job() && allocation.outcome().is_none() {
                stop(transaction, sessions, id, Outcome::new(EndState::Completed, ""))?;
            }
            if may_give_up { give_up_on_silent_nodes(transaction, sessions, id) } else { Ok(()) }
        });
    }
}

/// What to do with a booking whose start has come.
enum DueAction {
    Start,
    /// A fixed window starts late, with an exception to its promise.
    StartLate,
    /// A fixed window has passed.
    Fail,
    Repair,
    Wait,
}

/// Starts the bookings whose time has come. Those that are stuck are repaired once a round.
pub(super) fn start_due_bookings(view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, is_round: bool) {
    for id in due_by(view.now(), view.ledger().booked_by_start()) {
        // Repairing an earlier booking may have moved this one.
        let Some(booked) = view.ledger().allocation(id) else { continue };
        let Phase::Booked(placement) = &booked.phase else { continue };
        let due_at = placement.window.start;
        if due_at > view.now() {
            continue;
        }
        let cause = || cause_of_delay(view.ledger(), sessions, time, booked, due_at);
        match due_action(view.ledger(), sessions, time, booked, due_at, is_round) {
            DueAction::Start => view.decide_or_report(|transaction| start(transaction, id)),
            DueAction::StartLate => {
                let cause = cause();
                view.decide_or_report(|transaction| {
                    waive_promise_once(transaction, id, cause)?;
                    start(transaction, id)
                });
            }
            DueAction::Fail => {
                let cause = cause();
                view.decide_or_report(|transaction| fail_missed_window(transaction, sessions, id, cause));
            }
            DueAction::Repair => {
                let cause = cause();
                repair_booking(view, sessions, id, cause, Urgency::MayBreakPromise);
            }
            DueAction::Wait => {}
        }
    }
}

fn due_action(
    ledger: &Ledger,
    sessions: &NodeSessions,
    time: &Timekeeper,
    booked: &Allocation,
    due_at: Time,
    is_round: bool,
) -> DueAction {
    let (is_fixed, is_ready) = (booked.submission.is_fixed(), is_ready_to_start(ledger, sessions, booked));
    let is_late = time.now() > due_at + START_TOLERANCE;
    let is_missed = start_cutoff(booked) <= Some(time.now());
    if is_ready && !is_late && !is_missed {
        DueAction::Start
    } else if is_fixed && is_ready && !is_missed {
        DueAction::StartLate
    } else if time.is_disputed() {
        // In a dispute a booking may start, since waiting could cost it its window. None is failed or moved.
        DueAction::Wait
    } else if is_fixed && is_missed {
        // It may have run since a restored backup.
        if after_restore::is_on_awaited_node(ledger, sessions, booked) { DueAction::Wait } else { DueAction::Fail }
    } else if (is_late || is_missed) && (is_ready || is_round && is_stuck(sessions, time, booked)) {
        DueAction::Repair
    } else {
        DueAction::Wait
    }
}

fn reaches_nodes_of(sessions: &NodeSessions, booked: &Allocation) -> bool {
    booked.placement().is_some_and(|placement| sessions.reaches_all(placement))
}

/// For a booking that is not ready: false if it is held, or if its agents may just be on their way back.
fn is_stuck(sessions: &NodeSessions, time: &Timekeeper, booked: &Allocation) -> bool {
    let agents_had_time = || time.resumed_at() + RECONNECT_GRACE <= time.now() && !sessions.timers().is_mass_silence();
    booked.held.is_none() && (reaches_nodes_of(sessions, booked) || agents_had_time())
}

/// The exception to record for a booking that did not start at `due_at`.
fn cause_of_delay(
    ledger: &Ledger,
    sessions: &NodeSessions,
    time: &Timekeeper,
    booked: &Allocation,
    due_at: Time,
) -> ExceptionCause {
    if let Some(recorded) = booked.exceptions.last().filter(|_| booked.submission.is_fixed()) {
        return recorded.cause;
    }
    if booked.placement().is_some_and(|placement| denied_access(ledger, booked, placement).is_some()) {
        return ExceptionCause::OperatorOrder;
    }
    if due_at <= time.resumed_at() {
        return ExceptionCause::Outage;
    }
    match ledger.check_handed_over(booked) {
        Err(ApplyError::DoesNotFit(unfit)) => cause_of_unfit(ledger.fleet(), &unfit),
        Err(ApplyError::NoOpenReservation(outer)) if let Some(reservation) = ledger.allocation(outer) => {
            cause_of_delay(ledger, sessions, time, reservation, due_at)
        }
        Err(_) => ExceptionCause::LateHandover,
        Ok(()) if reaches_nodes_of(sessions, booked) => ExceptionCause::Outage,
        Ok(()) => ExceptionCause::LostHardware,
    }
}
