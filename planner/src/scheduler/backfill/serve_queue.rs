//! Serves the queue's lines in fair-share order: first to book within the bounds, and then to start what fits now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_ledger::{Allocation, AllocationId, GpuAmount, Ledger, Placement, Time};

use super::failed_shapes::FailedShapes;
use crate::placement::{Placer, PlanContext};
use crate::scheduler::lifecycle::{MoveError, book, plan_context};
use crate::scheduler::queue::Position;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::share::{
    Access, Owner, Precedence, booking_count_violation, booking_violation, gpu_hours_bound_violation, is_overdrawn,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Book,
    StartNow,
}

pub(super) struct ServeLines {
    goal: Goal,
    /// Each line, with the last position in it that has been passed over.
    lines: BinaryHeap<Reverse<(Precedence, Owner, Option<Position>)>>,
    /// So that nothing starves, one booking at a time may pass the bounds.
    may_overdraw: bool,
}

impl ServeLines {
    pub fn new(view: &LedgerView, goal: Goal) -> Self {
        let may_overdraw = goal == Goal::Book && !view.queue().is_empty() && !is_overdrawn(view.ledger(), view.now());
        let mut stage = Self { goal, lines: BinaryHeap::new(), may_overdraw };
        view.queue().owners().for_each(|owner| stage.push_line(view, owner.clone(), None));
        stage
    }

    /// Serves the line that comes first. False if every line has been served.
    pub fn step(&mut self, view: &mut LedgerView, sessions: &NodeSessions, failed: &mut FailedShapes) -> bool {
        let Some(Reverse((_, owner, passed))) = self.lines.pop() else { return false };
        let Some(position @ (_, id)) = view.queue().next_after(&owner, passed) else { return true };
        let was_served = match self.goal {
            // The rest of the line is at the same bound, so the line is not pushed again.
            Goal::Book if !self.may_overdraw && is_at_booking_bound(view.ledger(), id) => return true,
            Goal::Book if !is_worth_booking(view.ledger(), view.now(), id) => false,
            Goal::Book => book_queued(view, sessions, id, Time::MAX, &mut self.may_overdraw),
            Goal::StartNow => {
                let shortest = view.queue().shortest_in_same_bucket(id).filter(|&shortest| shortest != id);
                [id].into_iter().chain(shortest).any(|id| start_queued(view, sessions, id, failed))
            }
        };
        self.push_line(view, owner, if was_served { passed } else { Some(position) });
        true
    }

    fn push_line(&mut self, view: &LedgerView, owner: Owner, passed: Option<Position>) {
        if let Some((rank, id)) = view.queue().next_after(&owner, passed) {
            self.lines.push(Reverse((owner.precedence(view.ledger(), view.now(), rank, id), owner, passed)));
        }
    }
}

fn is_at_booking_bound(ledger: &Ledger, id: AllocationId) -> bool {
    ledger.allocation(id).is_some_and(|queued| booking_count_violation(ledger, &queued.submission).is_some())
}

/// A preemptible job gets only what is left once the others have been served. A request that says how many GPUs it takes
/// may be known to pass the bound on GPU-hours without a search.
fn is_worth_booking(ledger: &Ledger, now: Time, id: AllocationId) -> bool {
    ledger.allocation(id).is_none_or(|queued| {
        let gpus = queued.request().resources.gpus.as_ref().and_then(|gpus| gpus.total).unwrap_or(0);
        let gpus = GpuAmount::whole(gpus.into());
        !queued.request().options.preemptible
            && gpu_hours_bound_violation(ledger, &queued.submission, gpus, None, now).is_none()
    })
}

/// True if it was started.
fn start_queued(view: &mut LedgerView, sessions: &NodeSessions, id: AllocationId, failed: &mut FailedShapes) -> bool {
    let Some(queued) = view.ledger().allocation(id).filter(|queued| !failed.rules_out(queued)).cloned() else {
        return false;
    };
    let now = view.now();
    let has_started = book_queued(view, sessions, id, now, &mut false);
    if !has_started && !has_limits_of_its_own(view.ledger(), &queued) && view.queue().contains(id) {
        failed.add(&queued);
    }
    has_started
}

/// Whether a place that is of no use to this request may still suit another of its shape.
fn has_limits_of_its_own(ledger: &Ledger, queued: &Allocation) -> bool {
    let is_capped = |payer| ledger.policy().sharing.entitlement(&payer).caps.gpus.is_some();
    queued.submission.payers().any(is_capped)
        || !queued.submission.kind.is_job()
        || Access::of(ledger, &queued.submission).denied.is_some()
}

/// True if it was booked to start by `latest`.
fn book_queued(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    id: AllocationId,
    latest: Time,
    may_overdraw: &mut bool,
) -> bool {
    // What it depends on may have been queued again since it joined the line.
    let has_dependencies =
        view.ledger().allocation(id).is_some_and(|queued| !queued.request().options.dependencies.items.is_empty());
    if has_dependencies && !view.refresh_in_queue(id) {
        return false;
    }
    if view.ledger().allocation(id).is_some_and(|queued| view.ledger().is_throttled(queued)) {
        return false;
    }
    let booked = view.decide(|transaction| {
        let queued = transaction.ledger().live(id)?;
        let placement = allowed_placement(plan_context(transaction), sessions, queued, latest, may_overdraw);
        Ok(book(transaction, sessions, id, placement.ok_or(MoveError::NoPlacement)?)?)
    });
    if let Err(MoveError::Refused(error)) = &booked {
        view.report_refused_plan(id, error);
    }
    booked.is_ok()
}

/// The earliest placement, unless a cap or a bound forbids it. Passing a bound uses up `may_overdraw`.
fn allowed_placement(
    context: PlanContext,
    sessions: &NodeSessions,
    queued: &Allocation,
    latest: Time,
    may_overdraw: &mut bool,
) -> Option<Placement> {
    let placer = Placer::new(context, queued).ok()?;
    let placement = placer.earliest(&placer.search().ok()?, latest, &|node| sessions.reaches(node))?;
    let violation = booking_violation(context.ledger, queued, &placement, placer.first_start(), context.now);
    violation.is_none_or(|limit| limit.is_bound() && std::mem::take(may_overdraw)).then_some(placement)
}
