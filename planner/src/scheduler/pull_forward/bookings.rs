//! Places the first flexible bookings afresh, and starts any later one that fits now.

use std::ops::Bound::{Excluded, Unbounded};

use berth_ledger::{Action, Allocation, AllocationId, MoveCause, Span, Start, Time};

use super::{Failures, SEARCH};
use crate::Site;
use crate::placer::Placer;
use crate::scheduler::Scheduler;
use crate::scheduler::booking::{Unmoved, book, earliest, site};

/// How many of the first flexible bookings are placed afresh.
const FRONT: usize = 16;

#[derive(Default)]
pub(super) struct BookingsStage {
    last: Option<(Time, AllocationId)>,
    front_done: usize,
}

impl Scheduler {
    /// Returns the effort that it took, or `None` if there is no further booking.
    pub(super) fn move_next_booking(&mut self, stage: &mut BookingsStage, failed: &mut Failures) -> Option<usize> {
        // Those whose time has come are started or repaired, not moved.
        let after = stage.last.unwrap_or((Time::MIN, AllocationId(0))).max((self.now(), AllocationId(u64::MAX)));
        let &(start, id) = self.ledger.booked_by_start().range((Excluded(after), Unbounded)).next()?;
        stage.last = Some((start, id));
        let allocation = self.ledger.allocation(id)?.clone();
        let in_front = stage.front_done < FRONT;
        let latest = if in_front { start - Span::from_millis(1) } else { self.now() };
        let too_early = matches!(allocation.request().start, Start::NotBefore(time) if time > latest);
        if allocation.held.is_some()
            || !allocation.is_movable()
            || too_early
            || !in_front && failed.rule_out(&allocation)
        {
            return Some(1);
        }
        stage.front_done += usize::from(in_front);
        if in_front || self.has_room_until(&allocation, start) {
            self.move_earlier(id, latest);
        } else if allocation.request().terms.within.is_none() && start >= self.now() + allocation.request().limit {
            failed.add(&allocation);
        }
        Some(SEARCH)
    }

    /// Cheaper than taking the booking back only to find that nothing is free.
    fn has_room_until(&self, allocation: &Allocation, end: Time) -> bool {
        Placer::new(Site::of(&self.ledger, self.now()), allocation).is_ok_and(|placer| {
            placer.search().is_ok_and(|search| placer.has_room_until(&search, end, &|node| self.contacts.reaches(node)))
        })
    }

    fn move_earlier(&mut self, id: AllocationId, latest: Time) {
        let moved = self.decide(|transaction, contacts| {
            transaction.update(id, Action::Unbook(MoveCause::PulledForward))?;
            let placement = earliest(site(transaction), contacts, transaction.ledger().live(id)?, latest);
            Ok(book(transaction, contacts, id, placement.ok_or(Unmoved::NowhereToGo)?)?)
        });
        if let Err(Unmoved::Refused(refusal)) = &moved {
            self.plan_refused(id, refusal);
        }
    }
}
