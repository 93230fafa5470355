//! Starts the flexible bookings that fit now, and places the first few afresh.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use berth_ledger::{Action, Allocation, AllocationId, MoveCause, Share, Span, Start, Time, Window};

use super::{FailedShapes, SEARCH_EFFORT};
use crate::PlanContext;
use crate::placement::placer::Placer;
use crate::scheduler::Scheduler;
use crate::scheduler::lifecycle::booking::{MoveError, book, earliest_placement, plan_context};

/// How many of the first flexible bookings are placed afresh.
const FRONT_BOOKINGS: usize = 16;

/// The bookings still to be tried, the oldest request last. By order of start, a long job would be offered every gap
/// after all the short ones that came later.
pub(crate) struct FitsNowStage(Vec<AllocationId>);

#[derive(Default)]
pub(crate) struct FrontStage {
    last: Option<(Time, AllocationId)>,
    done: usize,
}

impl Scheduler {
    pub(crate) fn bookings_by_age(&self) -> FitsNowStage {
        let mut ids = Vec::from_iter(self.ledger.booked_by_start().iter().map(|&(_, id)| id));
        ids.sort_unstable_by(|one, other| other.cmp(one));
        FitsNowStage(ids)
    }

    /// Returns the effort that it took, or `None` if there is no further booking.
    pub(crate) fn start_next_booking(&mut self, stage: &mut FitsNowStage, failed: &mut FailedShapes) -> Option<usize> {
        let (id, now) = (stage.0.pop()?, self.now());
        let Some((booked, start)) = self.movable_to(id, now).filter(|(booked, _)| !failed.rules_out(booked)) else {
            return Some(1);
        };
        if self.has_room_until(booked, start) {
            self.move_earlier(id, now);
        } else if booked.request().options.within.is_none() && start >= now + booked.request().limit {
            failed.add(booked);
        }
        Some(SEARCH_EFFORT)
    }

    /// Returns the effort that it took, or `None` if the front has been placed.
    pub(crate) fn move_next_booking(&mut self, stage: &mut FrontStage) -> Option<usize> {
        let after = stage.last.unwrap_or((Time::MIN, AllocationId(0))).max((self.now(), AllocationId(u64::MAX)));
        let next = self.ledger.booked_by_start().range((Excluded(after), Unbounded)).next();
        let &(start, id) = next.filter(|_| stage.done < FRONT_BOOKINGS)?;
        stage.last = Some((start, id));
        let latest = start - Span::from_millis(1);
        let Some((booked, _)) = self.movable_to(id, latest) else { return Some(1) };
        stage.done += 1;
        if self.may_start_sooner(booked, Window { start: latest, end: start }) {
            self.move_earlier(id, latest);
        }
        Some(SEARCH_EFFORT)
    }

    /// A booking and its start, if `time` is sooner and its terms allow it. One whose time has come is never moved.
    fn movable_to(&self, id: AllocationId, time: Time) -> Option<(&Arc<Allocation>, Time)> {
        let booked = self.ledger.allocation(id)?;
        let start = booked.placement()?.window.start;
        let too_early = matches!(booked.request().start, Start::NotBefore(first) if first > time);
        let may_move = booked.held.is_none() && booked.is_movable();
        (may_move && time < start && !too_early).then_some((booked, start))
    }

    /// A booking is in its own way only on a node that has room just before it. Without such a node, it need not be
    /// taken back for the search.
    fn may_start_sooner(&self, booked: &Allocation, just_before: Window) -> bool {
        let (site, request) = (PlanContext::of(&self.ledger, self.now()), booked.request());
        let has_room = |share: &Share| {
            let free = site.calendar.timeline(&share.node).map(|timeline| timeline.free_during(just_before, site.now));
            free.is_some_and(|free| !free.cores.is_empty() && (share.gpus.is_empty() || !free.gpus.is_empty()))
        };
        request.resources.nested.is_some()
            || request.options.within.is_some()
            || booked.placement().is_some_and(|placement| placement.shares.iter().any(has_room))
            || earliest_placement(site, &self.contacts, booked, just_before.start).is_some()
    }

    /// Cheaper than taking the booking back only to find that nothing is free.
    fn has_room_until(&self, allocation: &Allocation, end: Time) -> bool {
        Placer::new(PlanContext::of(&self.ledger, self.now()), allocation).is_ok_and(|placer| {
            placer.search().is_ok_and(|search| placer.has_room_until(&search, end, &|node| self.contacts.reaches(node)))
        })
    }

    fn move_earlier(&mut self, id: AllocationId, latest: Time) {
        let moved = self.decide(|transaction, contacts| {
            transaction.update(id, Action::Unbook(MoveCause::PulledForward))?;
            let placement =
                earliest_placement(plan_context(transaction), contacts, transaction.ledger().live(id)?, latest);
            Ok(book(transaction, contacts, id, placement.ok_or(MoveError::NoPlacement)?)?)
        });
        if let Err(MoveError::Refused(refusal)) = &moved {
            self.plan_refused(id, refusal);
        }
    }
}
