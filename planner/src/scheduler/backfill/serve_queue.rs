//! Serves the queue's lines in fair-share order: first to book within the bounds, and then to start what fits now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use berth_ledger::work::{self, Work};
use berth_ledger::{Allocation, AllocationId, GpuAmount, Ledger, Placement, Time};

use super::candidates::{Candidates, Next};
use super::failed_shapes::FailedShapes;
use super::room::Room;
use crate::placement::{Placer, PlanContext};
use crate::scheduler::lifecycle::{MoveError, book, plan_context};
use crate::scheduler::queue::Position;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::sieve::{Class, Needs};
use crate::scheduler::view::LedgerView;
use crate::share::{
    Access, Owner, Precedence, booking_count_violation, booking_violation, gpu_hours_bound_violation, has_hours_ahead,
    is_overdrawn,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Book,
    StartNow,
}

pub(super) struct ServeLines {
    goal: Goal,
    /// The classes that may still have room to start. The stage is over once none has.
    classes: Vec<Arc<Class>>,
    /// `None` until it is known that any line needs serving.
    order: Option<BinaryHeap<Reverse<(Precedence, Owner)>>>,
    /// The lines that have been looked into.
    lines: BTreeMap<Owner, Line>,
    /// So that nothing starves, one booking at a time may pass the bounds.
    may_overdraw: bool,
}

struct Line {
    candidates: Candidates<Position>,
    passed: Option<Position>,
}

impl ServeLines {
    pub fn new(view: &LedgerView, goal: Goal) -> Self {
        let may_overdraw = goal == Goal::Book && !view.queue().is_empty() && !is_overdrawn(view.ledger(), view.now());
        let classes = if goal == Goal::StartNow { view.queue().sieves().classes() } else { Vec::new() };
        Self { goal, classes, order: None, lines: BTreeMap::new(), may_overdraw }
    }

    /// Serves the line that comes first. False if every line has been served.
    pub fn step(&mut self, view: &mut LedgerView, sessions: &NodeSessions, failed: &mut FailedShapes) -> bool {
        let (ledger, now, goal, may_overdraw) = (view.ledger(), view.now(), self.goal, self.may_overdraw);
        if goal == Goal::StartNow {
            let Some(class) = self.classes.last() else { return false };
            let room = Room::new(view.plan_context(), sessions, class, now);
            if !room.zip(view.queue().sieves().least(class)).is_some_and(|(room, least)| room.may_fit(least)) {
                self.classes.pop();
                return true;
            }
        } else if !may_overdraw && ledger.booked_by_start().len() as u64 >= ledger.policy().bounds.bookings {
            return false;
        }
        // The rest of a line is at the same bound as any one request in it.
        let is_at_bound = |id| goal == Goal::Book && !may_overdraw && is_at_booking_bound(ledger, id);
        let place = |owner: &Owner, (rank, id): Position| {
            work::count(Work::Node, 1);
            Reverse((owner.precedence(ledger, now, rank, id), owner.clone()))
        };
        let order = self.order.get_or_insert_with(|| {
            view.queue()
                .heads()
                .filter(|&(_, (_, id))| !is_at_bound(id))
                .map(|(owner, head)| place(owner, head))
                .collect()
        });
        let Some(Reverse((precedence, owner))) = order.pop() else { return false };
        let line = self.lines.entry(owner.clone());
        let line =
            line.or_insert_with(|| Line { candidates: Candidates::new(view.queue().classes_of(&owner)), passed: None });
        let passed = line.passed;
        let position = match line
            .candidates
            .step(|class| next_in_class(view, sessions, (&owner, class), passed, goal, may_overdraw))
        {
            Next::Found(position) if !is_at_bound(position.1) => position,
            Next::Found(_) | Next::NoneLeft => return true,
            Next::NotYet => {
                order.push(Reverse((precedence, owner)));
                return true;
            }
        };
        // Its place was worked out for an earlier request, or before it was last served.
        let own = place(&owner, position);
        let has_turn = own.0.0 <= precedence || order.peek().is_none_or(|next| own >= *next);
        if !has_turn {
            order.push(own);
            return true;
        }
        let id = position.1;
        let was_served = match goal {
            Goal::Book => {
                is_worth_booking(ledger, now, id) && book_queued(view, sessions, id, Time::MAX, &mut self.may_overdraw)
            }
            Goal::StartNow => {
                let shortest = view.queue().shortest_in_same_bucket(id).filter(|&shortest| shortest != id);
                [id].into_iter().chain(shortest).any(|id| start_queued(view, sessions, id, failed))
            }
        };
        line.passed = if was_served { passed } else { Some(position) };
        order.push(Reverse((owner.precedence(view.ledger(), now, position.0, id), owner)));
        true
    }
}

/// The owner's next request of a class that the goal may be reached for.
fn next_in_class(
    view: &LedgerView,
    sessions: &NodeSessions,
    (owner, class): (&Owner, &Class),
    passed: Option<Position>,
    goal: Goal,
    may_overdraw: bool,
) -> Option<Position> {
    let (ledger, now, queue) = (view.ledger(), view.now(), view.queue());
    let (_, any) = queue.first_passing(owner, class, passed, |_| true)?;
    let submission = &*ledger.allocation(any)?.submission;
    let latest = match goal {
        Goal::StartNow => now,
        // A preemptible job gets only what is left once the others have been served.
        Goal::Book if class.is_preemptible => return None,
        Goal::Book if may_overdraw || class.names_a_time => Time::MAX,
        Goal::Book => now + ledger.policy().bounds.horizon,
    };
    let room = Room::new(view.plan_context(), sessions, class, latest)?.for_owner_of(submission);
    let has_hours = |needs: &Needs| {
        let gpus = GpuAmount::whole(needs.gpus.into());
        goal == Goal::StartNow || class.within.is_some() || has_hours_ahead(ledger, submission, gpus, needs.length, now)
    };
    queue.first_passing(owner, class, passed, |needs| has_hours(needs) && room.may_fit(needs))
}

fn is_at_booking_bound(ledger: &Ledger, id: AllocationId) -> bool {
    ledger.allocation(id).is_some_and(|queued| booking_count_violation(ledger, &queued.submission).is_some())
}

/// The sieve knows only the shortest limit in a bucket, and this request's may be longer.
fn is_worth_booking(ledger: &Ledger, now: Time, id: AllocationId) -> bool {
    ledger.allocation(id).is_none_or(|queued| {
        let gpus = queued.request().resources.gpus.as_ref().and_then(|gpus| gpus.total).unwrap_or(0);
        gpu_hours_bound_violation(ledger, &queued.submission, GpuAmount::whole(gpus.into()), None, now).is_none()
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
