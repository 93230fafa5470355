//! Serves the queue's lines in fair-share order: first to book within the bounds, then to start what fits now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_ledger::{AllocationId, MILLI_PER_GPU, Time};

use super::{FailedShapes, SEARCH_EFFORT};
use crate::placement::placer::Placer;
use crate::scheduler::Scheduler;
use crate::scheduler::lifecycle::booking::{MoveError, book, plan_context};
use crate::scheduler::queue::{Owner, Position, Precedence, has_limits_of_its_own};
use crate::share::limits::{booking_count_violation, booking_violation, gpu_hours_bound_violation, is_overdrawn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Book,
    StartNow,
}

pub(crate) struct LinesStage {
    pub aim: Goal,
    /// Each line with the last turn that it has passed over.
    lines: BinaryHeap<Reverse<(Precedence, Owner, Option<Position>)>>,
    /// So that nothing starves, one booking at a time may pass the bounds.
    may_overdraw: bool,
}

impl Scheduler {
    pub(crate) fn line_up(&self, aim: Goal) -> LinesStage {
        let may_overdraw = aim == Goal::Book && !self.queue.is_empty() && !is_overdrawn(&self.ledger, self.now());
        let mut stage = LinesStage { aim, lines: BinaryHeap::new(), may_overdraw };
        self.queue.owners().for_each(|owner| self.stand_in_line(&mut stage, owner.clone(), None));
        stage
    }

    fn stand_in_line(&self, stage: &mut LinesStage, owner: Owner, passed: Option<Position>) {
        if let Some(turn) = self.queue.next_after(&owner, passed) {
            stage.lines.push(Reverse((owner.precedence(&self.ledger, self.now(), turn), owner, passed)));
        }
    }

    /// Returns the effort that it took, or `None` if every line has been served.
    pub(crate) fn serve_next_line(&mut self, stage: &mut LinesStage, failed: &mut FailedShapes) -> Option<usize> {
        let Reverse((_, owner, passed)) = stage.lines.pop()?;
        let Some(turn @ (_, id)) = self.queue.next_after(&owner, passed) else { return Some(1) };
        let served = match stage.aim {
            Goal::Book if self.is_at_its_bound(id) && !stage.may_overdraw => return Some(1),
            // A preemptible job gets only what is left once the others have been served.
            Goal::Book if self.ledger.allocation(id).is_some_and(|queued| queued.request().options.preemptible) => {
                false
            }
            Goal::Book if self.is_surely_too_large(id) => false,
            Goal::Book => self.book_queued(id, Time::MAX, &mut stage.may_overdraw),
            Goal::StartNow => {
                let shortest = self.queue.shortest_like(id).filter(|&shortest| shortest != id);
                [id].into_iter().chain(shortest).any(|id| self.start_queued(id, failed))
            }
        };
        self.stand_in_line(stage, owner, if served { passed } else { Some(turn) });
        Some(SEARCH_EFFORT)
    }

    fn is_at_its_bound(&self, id: AllocationId) -> bool {
        self.ledger
            .allocation(id)
            .is_some_and(|queued| booking_count_violation(&self.ledger, &queued.submission).is_some())
    }

    /// Saves the search where the request says how many GPUs it takes.
    fn is_surely_too_large(&self, id: AllocationId) -> bool {
        self.ledger.allocation(id).is_some_and(|queued| {
            let gpus = queued.request().resources.gpus.as_ref().and_then(|gpus| gpus.total).unwrap_or(0);
            gpu_hours_bound_violation(
                &self.ledger,
                &queued.submission,
                u64::from(gpus) * MILLI_PER_GPU,
                None,
                self.now(),
            )
            .is_some()
        })
    }

    fn start_queued(&mut self, id: AllocationId, failed: &mut FailedShapes) -> bool {
        let Some(queued) = self.ledger.allocation(id).filter(|queued| !failed.rules_out(queued)).cloned() else {
            return false;
        };
        let started = self.book_queued(id, self.now(), &mut false);
        if !started && !has_limits_of_its_own(&self.ledger, &queued) && self.queue.contains(id) {
            failed.add(&queued);
        }
        started
    }

    fn book_queued(&mut self, id: AllocationId, latest: Time, may_overdraw: &mut bool) -> bool {
        // What it depends on may have been queued again since it joined the line.
        let has_dependencies =
            self.ledger.allocation(id).is_some_and(|it| !it.request().options.dependencies.items.is_empty());
        if has_dependencies && !self.queue.refresh(&self.ledger, id) {
            return false;
        }
        if self.ledger.allocation(id).is_some_and(|queued| self.ledger.is_throttled(queued)) {
            return false;
        }
        let booked = self.decide(|transaction, contacts| {
            let (site, queued) = (plan_context(transaction), transaction.ledger().live(id)?);
            let placer = Placer::new(site, queued).map_err(|_| MoveError::NoPlacement)?;
            let search = placer.search().map_err(|_| MoveError::NoPlacement)?;
            let placement =
                placer.earliest(&search, latest, &|node| contacts.reaches(node)).ok_or(MoveError::NoPlacement)?;
            match booking_violation(site.ledger, queued, &placement, *placer.starts().start(), site.now) {
                Some(bound) if bound.is_bound() && std::mem::take(may_overdraw) => {}
                Some(_) => return Err(MoveError::NoPlacement),
                None => {}
            }
            drop(search);
            drop(placer);
            Ok(book(transaction, contacts, id, placement)?)
        });
        if let Err(MoveError::Refused(refusal)) = &booked {
            self.plan_refused(id, refusal);
        }
        booked.is_ok()
    }
}
