//! Starts the flexible bookings that fit now, and places the earliest few afresh.

use std::ops::Bound::{Excluded, Unbounded};

use berth_ledger::{Action, Allocation, AllocationId, Ledger, MoveCause, Share, Span, Start, Time, Window};

use super::candidates::{Candidates, Next};
use super::failed_shapes::FailedShapes;
use super::room::Room;
use crate::placement::{Placer, PlanContext};
use crate::scheduler::lifecycle::{MoveError, book, earliest_placement, plan_context};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// How many of the earliest flexible bookings are placed afresh.
const FRONT_BOOKINGS: usize = 16;

/// Tries the oldest request first. By order of start, a long job would be offered each gap only after all the short jobs
/// that were submitted later.
pub(super) struct StartBookings {
    candidates: Candidates<AllocationId>,
    passed: Option<AllocationId>,
}

impl StartBookings {
    pub fn new(view: &LedgerView) -> Self {
        Self { candidates: Candidates::new(view.movable().by_age.classes()), passed: None }
    }

    /// False if there is no further booking.
    pub fn step(&mut self, view: &mut LedgerView, sessions: &NodeSessions, failed: &mut FailedShapes) -> bool {
        let (now, rest) = (view.now(), (self.passed.as_ref().map_or(Unbounded, Excluded), Unbounded));
        let next = self.candidates.step(|class| {
            let room = Room::new(view.plan_context(), sessions, class, now)?;
            view.movable().by_age.first_passing(class, rest, |needs| room.may_fit(needs)).copied()
        });
        let Next::Found(id) = next else { return matches!(next, Next::NotYet) };
        self.passed = Some(id);
        let Some((booked, start)) = movable_to(view.ledger(), id, now).filter(|(booked, _)| !failed.rules_out(booked))
        else {
            return true;
        };
        if has_room_until(view.plan_context(), sessions, booked, start) {
            move_earlier(view, sessions, id, now);
        } else if booked.request().options.within.is_none() && start >= now + booked.request().limit {
            // Its own booking was not in its way, so others of its shape would fail too.
            failed.add(booked);
        }
        true
    }
}

#[derive(Default)]
pub(super) struct MoveEarliest {
    last_seen: Option<(Time, AllocationId)>,
    tried: usize,
}

impl MoveEarliest {
    /// False if the front has been placed.
    pub fn step(&mut self, view: &mut LedgerView, sessions: &NodeSessions) -> bool {
        if self.tried >= FRONT_BOOKINGS {
            return false;
        }
        let last_due = (view.now(), AllocationId(u64::MAX));
        let after = self.last_seen.map_or(last_due, |last_seen| last_seen.max(last_due));
        let Some(&(start, id)) = view.movable().by_start.range((Excluded(after), Unbounded)).next() else {
            return false;
        };
        self.last_seen = Some((start, id));
        let latest = start - Span::from_millis(1);
        let Some((booked, _)) = movable_to(view.ledger(), id, latest) else { return true };
        self.tried += 1;
        if may_start_sooner(view.plan_context(), sessions, booked, Window { start: latest, end: start }) {
            move_earlier(view, sessions, id, latest);
        }
        true
    }
}

/// A booking and its start, if `time` is sooner and its request allows it. One whose time has come is never moved.
fn movable_to(ledger: &Ledger, id: AllocationId, time: Time) -> Option<(&Allocation, Time)> {
    let booked = ledger.allocation(id)?;
    let start = booked.placement()?.window.start;
    let is_too_early = matches!(booked.request().start, Start::NotBefore(first) if first > time);
    let may_move = booked.held.is_none() && booked.is_movable();
    (may_move && time < start && !is_too_early).then_some((booked, start))
}

/// A booking is in its own way only on a node that has room just before it. Without such a node, a search can tell
/// whether it could start sooner without unbooking it first.
fn may_start_sooner(context: PlanContext, sessions: &NodeSessions, booked: &Allocation, just_before: Window) -> bool {
    let has_room_just_before = |share: &Share| {
        let free =
            context.calendar.timeline(&share.node).map(|timeline| timeline.free_during(just_before, context.now));
        free.is_some_and(|free| !free.cores.is_empty() && (share.gpus.is_empty() || !free.gpus.is_empty()))
    };
    booked.request().resources.nested.is_some()
        || booked.request().options.within.is_some()
        || booked.placement().is_some_and(|placement| placement.shares.iter().any(has_room_just_before))
        || earliest_placement(context, sessions, booked, just_before.start).is_some()
}

/// This is cheaper than unbooking it only to find that nothing is free.
fn has_room_until(context: PlanContext, sessions: &NodeSessions, booked: &Allocation, end: Time) -> bool {
    let Ok(placer) = Placer::new(context, booked) else { return false };
    placer.search().is_ok_and(|search| placer.has_room_until(&search, end, &|node| sessions.reaches(node)))
}

fn move_earlier(view: &mut LedgerView, sessions: &NodeSessions, id: AllocationId, latest: Time) {
    let moved = view.decide(|transaction| {
        transaction.update(id, Action::Unbook(MoveCause::PulledForward))?;
        let placement = earliest_placement(plan_context(transaction), sessions, transaction.ledger().live(id)?, latest);
        Ok(book(transaction, sessions, id, placement.ok_or(MoveError::NoPlacement)?)?)
    });
    if let Err(MoveError::Refused(error)) = &moved {
        view.report_refused_plan(id, error);
    }
}
