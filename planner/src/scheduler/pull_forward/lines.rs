//! Serves the queue's lines in fair-share order: first to book within the bounds, then to start what fits now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_ledger::{AllocationId, MILLI, Time};

use super::{Failures, SEARCH};
use crate::placer::Placer;
use crate::restraint::{count_restraint, hours_bound, is_overdrawn, restraint};
use crate::scheduler::Scheduler;
use crate::scheduler::booking::{Unmoved, book, site};
use crate::scheduler::queue::{Owner, Precedence, Turn, has_limits_of_its_own};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    Book,
    StartNow,
}

pub(super) struct LinesStage {
    pub aim: Aim,
    /// Each line with the last turn that it has passed over.
    lines: BinaryHeap<Reverse<(Precedence, Owner, Option<Turn>)>>,
    /// So that nothing starves, one booking at a time may pass the bounds.
    may_overdraw: bool,
}

impl Scheduler {
    pub(super) fn line_up(&self, aim: Aim) -> LinesStage {
        let may_overdraw = aim == Aim::Book && !self.queue.is_empty() && !is_overdrawn(&self.ledger, self.now());
        let mut stage = LinesStage { aim, lines: BinaryHeap::new(), may_overdraw };
        self.queue.owners().for_each(|owner| self.stand_in_line(&mut stage, owner.clone(), None));
        stage
    }

    fn stand_in_line(&self, stage: &mut LinesStage, owner: Owner, passed: Option<Turn>) {
        if let Some(turn) = self.queue.next_after(&owner, passed) {
            stage.lines.push(Reverse((owner.precedence(&self.ledger, self.now(), turn), owner, passed)));
        }
    }

    /// Returns the effort that it took, or `None` if every line has been served.
    pub(super) fn serve_next_line(&mut self, stage: &mut LinesStage, failed: &mut Failures) -> Option<usize> {
        let Reverse((_, owner, passed)) = stage.lines.pop()?;
        let Some(turn @ (_, id)) = self.queue.next_after(&owner, passed) else { return Some(1) };
        let served = match stage.aim {
            Aim::Book if self.is_at_its_bound(id) && !stage.may_overdraw => return Some(1),
            // A preemptible job gets only what is left once the others have been served.
            Aim::Book if self.ledger.allocation(id).is_some_and(|queued| queued.request().terms.preemptible) => false,
            Aim::Book if self.is_surely_too_large(id) => false,
            Aim::Book => self.book_queued(id, Time::MAX, &mut stage.may_overdraw),
            Aim::StartNow => {
                let shortest = self.queue.shortest_like(id).filter(|&shortest| shortest != id);
                [id].into_iter().chain(shortest).any(|id| self.start_queued(id, failed))
            }
        };
        self.stand_in_line(stage, owner, if served { passed } else { Some(turn) });
        Some(SEARCH)
    }

    fn is_at_its_bound(&self, id: AllocationId) -> bool {
        self.ledger.allocation(id).is_some_and(|queued| count_restraint(&self.ledger, &queued.submission).is_some())
    }

    /// Saves the search where the request says how many GPUs it takes.
    fn is_surely_too_large(&self, id: AllocationId) -> bool {
        self.ledger.allocation(id).is_some_and(|queued| {
            let gpus = queued.request().resources.gpus.as_ref().and_then(|gpus| gpus.total).unwrap_or(0);
            hours_bound(&self.ledger, &queued.submission, u64::from(gpus) * MILLI, None, self.now()).is_some()
        })
    }

    fn start_queued(&mut self, id: AllocationId, failed: &mut Failures) -> bool {
        let Some(queued) = self.ledger.allocation(id).filter(|queued| !failed.rule_out(queued)).cloned() else {
            return false;
        };
        let started = self.book_queued(id, self.now(), &mut false);
        if !started && !has_limits_of_its_own(&self.ledger, &queued) && self.queue.has(id) {
            failed.add(&queued);
        }
        started
    }

    fn book_queued(&mut self, id: AllocationId, latest: Time, may_overdraw: &mut bool) -> bool {
        // What it depends on may have been queued again since it joined the line.
        let has_dependencies =
            self.ledger.allocation(id).is_some_and(|it| !it.request().terms.dependencies.items.is_empty());
        if has_dependencies && !self.queue.refresh(&self.ledger, id) {
            return false;
        }
        if self.ledger.allocation(id).is_some_and(|queued| self.ledger.is_throttled(queued)) {
            return false;
        }
        let booked = self.decide(|transaction, contacts| {
            let (site, queued) = (site(transaction), transaction.ledger().live(id)?);
            let placer = Placer::new(site, queued).map_err(|_| Unmoved::NowhereToGo)?;
            let search = placer.search().map_err(|_| Unmoved::NowhereToGo)?;
            let placement =
                placer.earliest(&search, latest, &|node| contacts.reaches(node)).ok_or(Unmoved::NowhereToGo)?;
            match restraint(site.ledger, queued, &placement, *placer.starts().start(), site.now) {
                Some(bound) if bound.is_bound() && std::mem::take(may_overdraw) => {}
                Some(_) => return Err(Unmoved::NowhereToGo),
                None => {}
            }
            drop(search);
            drop(placer);
            Ok(book(transaction, contacts, id, placement)?)
        });
        if let Err(Unmoved::Refused(refusal)) = &booked {
            self.plan_refused(id, refusal);
        }
        booked.is_ok()
    }
}
