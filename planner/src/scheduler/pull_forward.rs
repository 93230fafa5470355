//! When capacity frees: book what is queued, move the first bookings earlier, and start whatever fits now.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use berth_ledger::{Action, Allocation, AllocationId, Phase, Resources, Span, Start, Time};

use super::Scheduler;
use super::booking::{Unmoved, book, site};
use crate::Search;

/// How many of the first flexible bookings are placed afresh. Later ones move only if they can start now.
const FRONT: usize = 16;
/// What one call may do before requests and heartbeats get their turn. A pass that needs more resumes.
const SEARCHES_AT_A_TIME: usize = 64;
const VISITS_AT_A_TIME: usize = 4096;

/// How far a pass has come.
#[derive(Default)]
pub(super) struct Pass {
    last_queued: Option<AllocationId>,
    last_booked: Option<(Time, AllocationId)>,
    front_done: usize,
    /// The shortest limit with which each shape failed in this stage: no longer one can do better.
    failed: BTreeMap<Resources, Span>,
}

impl Scheduler {
    pub(super) fn pull_forward(&mut self) {
        let fresh = || std::mem::take(&mut self.capacity_freed).then(Pass::default);
        let Some(mut pass) = self.pass.take().or_else(fresh) else { return };
        let mut searches = 0;
        for _ in 0..VISITS_AT_A_TIME {
            let Some((allocation, latest)) = self.next_candidate(&mut pass) else { return };
            let request = allocation.request();
            let in_front = allocation.placement().is_some() && latest > self.now();
            let hopeless =
                !in_front && pass.failed.get(&request.resources).is_some_and(|&limit| limit <= request.limit);
            let too_early = matches!(request.start, Start::NotBefore(time) if time > latest);
            if allocation.held.is_some() || !allocation.is_movable() || hopeless || too_early {
                continue;
            }
            pass.front_done += usize::from(in_front);
            if !self.place_again(&allocation, latest) && !in_front {
                pass.failed.insert(request.resources.clone(), request.limit);
            }
            searches += 1;
            if searches == SEARCHES_AT_A_TIME {
                break;
            }
        }
        self.pass = Some(pass);
    }

    /// The next allocation to try, and the latest start that would be worth moving it to.
    fn next_candidate(&self, pass: &mut Pass) -> Option<(std::sync::Arc<Allocation>, Time)> {
        if pass.last_booked.is_none() {
            if let Some(&id) =
                self.ledger.queued().range((pass.last_queued.map_or(Unbounded, Excluded), Unbounded)).next()
            {
                pass.last_queued = Some(id);
                return Some((self.ledger.allocation(id)?.clone(), Time::MAX));
            }
            pass.failed.clear();
        }
        // Those whose time has come are started or repaired, not moved.
        let after = pass.last_booked.unwrap_or((Time::MIN, AllocationId(0))).max((self.now(), AllocationId(u64::MAX)));
        let &(start, id) = self.ledger.booked_by_start().range((Excluded(after), Unbounded)).next()?;
        pass.last_booked = Some((start, id));
        let latest = if pass.front_done < FRONT { start - Span::from_millis(1) } else { self.now() };
        Some((self.ledger.allocation(id)?.clone(), latest))
    }

    fn place_again(&mut self, allocation: &Allocation, latest: Time) -> bool {
        let id = allocation.id;
        let moved = self.decide(|transaction, contacts| {
            if matches!(allocation.phase, Phase::Booked(_)) {
                transaction.update(id, Action::Unbook)?;
            }
            let search = Search::new(site(transaction), &allocation.submission.kind, allocation.request()).ok();
            let placement = search.and_then(|search| search.earliest(latest, &|node| contacts.reaches(node)));
            Ok(book(transaction, contacts, id, placement.ok_or(Unmoved::NowhereToGo)?)?)
        });
        if let Err(Unmoved::Refused(refusal)) = &moved {
            self.plan_refused(id, refusal);
        }
        moved.is_ok()
    }
}
