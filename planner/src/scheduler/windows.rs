//! Starts bookings when their windows begin, and ends allocations when their windows are over.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{
    Allocation, AllocationId, ApplyError, EndState, ExceptionCause, Ledger, NodeName, Outcome, Phase, START_TOLERANCE,
    Span, Time,
};
use imbl::OrdSet;

use super::lifecycle::{
    after_restore, cause_of_unfit, fail_missed_window, give_up_on_silent_nodes, is_ready_to_start, start, start_cutoff,
    stop, waive_promise_once,
};
use super::repair::{Repaired, Urgency, repair_booking};
use super::sessions::NodeSessions;
use super::sweep::Sweep;
use super::timekeeping::Timekeeper;
use super::view::{Freed, LedgerView};
use crate::share::denied_access;

/// How long a new leader lets agents find it, before it treats a booking on their nodes as stuck.
const RECONNECT_GRACE: Span = Span::from_secs(4);

/// The next time at which a window begins or ends.
pub(super) fn next_edge(view: &LedgerView) -> Option<Time> {
    let after_now = (view.now(), AllocationId(u64::MAX))..;
    let edges = [view.ledger().booked_by_start(), view.ledger().started_by_end()];
    edges.into_iter().filter_map(|edges| edges.range(after_now.clone()).next()).map(|&(time, _)| time).min()
}

/// A start or an end, and whose it is.
type Edge = (Time, AllocationId);

/// Hands out each edge once when its time comes, and again for each sweep while it stays.
#[derive(Default)]
struct DueEdges {
    last_seen: Option<Edge>,
    again: Sweep<Edge>,
}

impl DueEdges {
    fn next_new(&mut self, edges: &OrdSet<Edge>, now: Time) -> Option<AllocationId> {
        let next = match self.last_seen {
            Some((time, id)) => edges.get_next(&(time, AllocationId(id.0 + 1))),
            None => edges.get_min(),
        };
        let &(time, id) = next.filter(|(time, _)| *time <= now)?;
        self.last_seen = Some((time, id));
        Some(id)
    }

    fn next_again(&mut self, edges: &OrdSet<Edge>, now: Time) -> Option<AllocationId> {
        let due = self.again.next(|rest| edges.range::<_, Edge>(rest).next().copied().filter(|(time, _)| *time <= now));
        due.map(|(_, id)| id)
    }
}

/// Ends reservations on time. A job is ended by its own nodes, unless they are silent.
#[derive(Default)]
pub(super) struct DueEnds(DueEdges);

impl DueEnds {
    /// What has outlived its window is looked at once a round, which is when a node can become silent.
    pub fn begin_round(&mut self) {
        self.0.again.request();
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
        let timers = sessions.timers();
        let may_give_up = LazyCell::new(|| timers.is_past_takeover_grace() && !timers.is_mass_silence());
        budget.run(|| {
            let (ends, now) = (view.ledger().started_by_end(), view.now());
            let Some(id) = self.0.next_new(ends, now).or_else(|| self.0.next_again(ends, now)) else { return false };
            view.decide_or_report(|transaction| {
                let allocation = transaction.ledger().live(id)?;
                if after_restore::awaits_nodes(transaction.ledger(), sessions, allocation) {
                    return Ok(());
                }
                if !allocation.submission.kind.is_job() && allocation.outcome().is_none() {
                    stop(transaction, sessions, id, Outcome::new(EndState::Completed, ""))?;
                }
                if *may_give_up { give_up_on_silent_nodes(transaction, sessions, id) } else { Ok(()) }
            });
            true
        })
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

/// Starts the bookings whose time has come. One that cannot start is looked at again when something changes on its
/// nodes, and once a round to see whether it is now so late that it must be repaired or failed.
#[derive(Default)]
pub(super) struct DueStarts {
    edges: DueEdges,
    /// The present sweep is a round's.
    is_round: bool,
    /// The nodes of the bookings that could not start. Each sweep finds them all again.
    waiting_on: BTreeSet<(NodeName, AllocationId)>,
    woken: BTreeSet<AllocationId>,
    /// Those for which no other devices were found. They are not searched for again until something comes free.
    unplaced: BTreeSet<AllocationId>,
}

impl DueStarts {
    pub fn begin_round(&mut self) {
        self.is_round = true;
        self.waiting_on.clear();
        self.edges.again.request();
    }

    pub fn note_freed(&mut self, freed: &Freed) {
        if freed.time.is_some() {
            self.unplaced.clear();
        }
        if freed.is_everywhere {
            self.edges.again.request();
        }
        for node in freed.nodes.iter().take(if self.waiting_on.is_empty() { 0 } else { usize::MAX }) {
            let on_node = (node.clone(), AllocationId(0))..=(node.clone(), AllocationId(u64::MAX));
            self.woken.extend(self.waiting_on.range(on_node).map(|&(_, id)| id));
        }
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, budget: Budget) -> bool {
        budget.run(|| {
            let now = view.now();
            let changed = self.edges.next_new(view.ledger().booked_by_start(), now).or_else(|| self.woken.pop_first());
            if let Some(id) = changed.or_else(|| view.agenda_mut().next_to_start()) {
                self.act_on(view, sessions, time, id, false);
            } else if let Some(id) = self.edges.next_again(view.ledger().booked_by_start(), now) {
                self.act_on(view, sessions, time, id, self.is_round);
            } else {
                self.is_round = false;
                return false;
            }
            true
        })
    }

    fn act_on(
        &mut self,
        view: &mut LedgerView,
        sessions: &NodeSessions,
        time: &Timekeeper,
        id: AllocationId,
        is_round: bool,
    ) {
        let Some(booked) = view.ledger().allocation(id).cloned() else { return };
        let Phase::Booked(placement) = &booked.phase else { return };
        let due_at = placement.window.start;
        if due_at > view.now() {
            return;
        }
        let cause = || cause_of_delay(view.ledger(), sessions, time, &booked, due_at);
        match due_action(view.ledger(), sessions, time, &booked, due_at, is_round) {
            DueAction::Start => return view.decide_or_report(|transaction| start(transaction, id)),
            DueAction::StartLate => {
                let cause = cause();
                return view.decide_or_report(|transaction| {
                    waive_promise_once(transaction, id, cause)?;
                    start(transaction, id)
                });
            }
            DueAction::Fail => {
                let cause = cause();
                return view.decide_or_report(|transaction| fail_missed_window(transaction, sessions, id, cause));
            }
            DueAction::Repair if !self.unplaced.contains(&id) => {
                let cause = cause();
                if repair_booking(view, sessions, id, cause, Urgency::MayBreakPromise) == Repaired::NoRoom {
                    self.unplaced.insert(id);
                }
            }
            DueAction::Repair | DueAction::Wait => {}
        }
        work::count(Work::Lookup, placement.shares.len());
        self.waiting_on.extend(placement.shares.iter().map(|share| (share.node.clone(), id)));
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
