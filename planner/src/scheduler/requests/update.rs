//! `update`: replaces a request with another, which keeps its promise if that still fits.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, Array, Circle, CircleSearch, DependencyResult, JobOptions,
    Ledger, MoveCause, Phase, Placement, Request, Start, Submission, Time, TimeLimit, Transaction,
};

use super::dependencies::load_dependency_targets;
use super::permissions::{check_may_set_nice, find_manageable};
use super::slices::{slice_budget, write_in_slices};
use crate::admission::{SubmissionDraft, admit, check_booking_limits, check_options_suit_kind};
use crate::error::{Immovable, SchedulerError, StateError};
use crate::placement::PlanContext;
use crate::scheduler::idempotency::{WriteContext, WriteResult};
use crate::scheduler::lifecycle::{book, earliest_placement, plan_context};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::share::reserved_time_violation;
use crate::wording::display_id;

pub fn update(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    change: impl Fn(&Submission) -> Result<SubmissionDraft, SchedulerError>,
    ended: Vec<(AllocationId, DependencyResult)>,
) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().schedule_reviews([id]);
    let shared_with = |ledger: &Ledger| ledger.allocation(id).map(|live| live.request().options.shared_with.clone());
    let was_shared_with = shared_with(view.ledger());

    let result = write_in_slices(view, write, id, |transaction, slice| {
        let array = find_manageable(transaction.ledger(), write, id)?.request().options.array.clone();
        let (budget, mut circles, mut last_change) = (slice_budget(), CircleSearch::default(), None);
        for id in slice.waiting(transaction) {
            let old = transaction.ledger().live(id)?.clone();
            if let Some(task) = old.request().options.task.filter(|_| last_change.is_some() && budget.is_spent()) {
                slice.next = Some(task.index);
                break;
            }
            // A task is shown to `change` as its array, so that a change of the throttle is valid for it too. Most
            // tasks then look alike, and share one change.
            let mut shown = Submission::clone(&old.submission);
            let options = &mut Arc::make_mut(&mut shown.request).options;
            (options.array, options.task) = (array.clone(), None);
            let (_, mut draft) = match &last_change {
                Some(last @ (seen, _)) if *seen == shown => Clone::clone(last),
                _ => change(&shown).map(|draft| last_change.insert((shown, draft)).clone())?,
            };
            if old.progress.is_none() {
                draft.spec.options.array = None;
            }
            let new = new_submission(plan_context(transaction), write, &old, draft)?;
            let has_new_dependencies = old.request().options.dependencies != new.request.options.dependencies;
            let may_wait_for_others = has_new_dependencies || old.submission.name != new.name;
            if old.attempt == 0 && has_new_dependencies {
                load_dependency_targets(transaction, &new, ended.clone())?;
            }
            replace(transaction, sessions, &old, new)?;
            if may_wait_for_others {
                check_no_circle(transaction.ledger(), &mut circles, id)?;
            }
        }
        Ok(())
    })?;

    // Jobs inside the reservation may have lost their access to it, or regained it.
    if shared_with(view.ledger()) != was_shared_with {
        let shares = view.ledger().allocation(id).into_iter().flat_map(|reservation| reservation.held_shares());
        let nodes = Vec::from_iter(shares.map(|share| share.node.clone()));
        view.agenda_mut().schedule_repairs(nodes);
        view.agenda_mut().note_capacity_freed();
    }
    Ok(result)
}

fn check_no_circle(ledger: &Ledger, search: &mut CircleSearch, id: AllocationId) -> Result<(), StateError> {
    match search.through(ledger, id) {
        Circle::Absent => Ok(()),
        Circle::Found => Err(StateError::WaitsForItself(display_id(ledger, id))),
        Circle::Unknown => Err(StateError::TooManyToCheck(display_id(ledger, id))),
    }
}

/// The policy's defaults are filled in again only if the resources, the times, the account or the reservation change.
fn new_submission(
    context: PlanContext,
    write: &WriteContext,
    old: &Allocation,
    mut draft: SubmissionDraft,
) -> Result<Arc<Submission>, SchedulerError> {
    let was = old.request();
    check_may_set_nice(write, draft.spec.options.nice, was.options.nice)?;
    draft.spec.options.task = was.options.task;
    draft.spec.options.hold = false;
    let SubmissionDraft { name, spec, .. } = &draft;
    let asks_the_same = spec.resources == *was.resources
        && spec.limit == TimeLimit::Exactly(was.limit)
        && spec.start == was.start
        && spec.options.account == was.options.account
        && spec.options.within == was.options.within;
    let mut new = if asks_the_same {
        spec.validate()?;
        check_options_suit_kind(&old.submission.kind, &spec.options)?;
        let request = Arc::new(Request { options: spec.options.clone(), ..was.clone() });
        Arc::new(Submission { name: name.clone(), request, ..Submission::clone(&old.submission) })
    } else if matches!(spec.start, Start::At(_)) || matches!(spec.limit, TimeLimit::Until(_)) {
        return Err(StateError::ExactWindowByUpdate.into());
    } else {
        let Submission { user, key, by_operator, work_bytes, .. } = Submission::clone(&old.submission);
        SubmissionDraft { work_bytes, ..draft }.with_defaults(context, user, key, by_operator)?
    };
    Arc::make_mut(&mut Arc::make_mut(&mut new).request).options.hold = was.options.hold;
    Ok(new)
}

/// The request without the options that have no bearing on its placement.
fn as_placed(request: &Request) -> Request {
    let array = request.options.array.as_ref().map(|array| Array { throttle: None, ..array.clone() });
    let (comment, shared_with, nice, requeue) = Default::default();
    let options = JobOptions { comment, shared_with, nice, requeue, array, ..request.options.clone() };
    Request { options, ..request.clone() }
}

fn replace(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    old: &Allocation,
    new: Arc<Submission>,
) -> Result<(), SchedulerError> {
    let id = old.id;
    if as_placed(old.request()) == as_placed(&new.request) {
        return Ok(transaction.update(id, Action::Amend(new))?);
    }
    if !old.is_movable() {
        return Err(StateError::CannotUpdate { id, cause: Immovable::of(old) }.into());
    }
    let asked = AllocationRecord { submission: new, phase: Phase::Queued, ..AllocationRecord::clone(old) };
    let admitted = admit(plan_context(transaction), asked, Some(old))?;
    if old.placement().is_none() {
        return Ok(transaction.update(id, Action::Amend(admitted))?);
    }
    transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
    transaction.update(id, Action::Amend(admitted))?;

    let context = plan_context(transaction);
    let amended = context.ledger.live(id)?;
    match earliest_placement(context, sessions, amended, Time::MAX) {
        Some(placement) if keeps_promise(context, old, amended, &placement)? => {
            book(transaction, sessions, id, placement)?
        }
        _ => transaction.update(id, Action::DropPromise)?,
    }
    Ok(())
}

/// Whether a booking that has been changed may stay booked, at `placement`. If not, it goes back to the queue.
fn keeps_promise(
    context: PlanContext,
    old: &Allocation,
    new: &Allocation,
    placement: &Placement,
) -> Result<bool, SchedulerError> {
    let (was, is) = (old.request(), new.request());
    let asks_for_more = placement.kept_gpus().gpu_ms(is.limit) > old.charged_gpus().gpu_ms(was.limit)
        || is.options.account != was.options.account;
    // It was counted among the bookings before, so only its hours can be too many.
    let has_too_many_hours =
        asks_for_more && check_booking_limits(context, new, placement)?.is_some_and(|limit| !limit.is_bound());
    Ok(!has_too_many_hours
        && reserved_time_violation(context.ledger, new, placement, context.now).is_none()
        && is.options.dependencies == was.options.dependencies
        && !is.options.preemptible
        && old.promise.is_some_and(|promise| placement.window.start <= promise.start_by()))
}
