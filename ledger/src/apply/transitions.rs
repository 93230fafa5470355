//! The state machine of an allocation: which action is legal in which phase, and what it does.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::arrays::{sharing_with_array, skip_tasks};
use super::booking::{book, extend};
use super::completeness::{checked_allocation, checked_change};
use super::preemption::move_end;
use super::promises::check_start_time;
use super::reservations::{renew, swap_gpu};
use crate::base::{IndexSet, Span, Time};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Move, Phase, Promise, PromiseException};
use crate::model::change::Action;
use crate::model::placement::Placement;
use crate::model::request::{Kind, Request, Submission};
use crate::model::run::{Exit, Run, Step};
use crate::state::Ledger;

const MAX_EXCEPTIONS: usize = 16;
const MAX_MOVES: usize = 8;

/// The allocation as it is after `action`. It changes nothing in the ledger.
pub(super) fn transition(ledger: &Ledger, current: &Allocation, action: &Action) -> Result<Allocation, ApplyError> {
    let now = ledger.header.time;
    let illegal = || ApplyError::IllegalTransition { id: current.id, state: current.state(), action: action.verb() };
    let mut next = current.next_version();
    check_jobs_inside(ledger, current, action)?;
    match (action, &mut next.phase) {
        (Action::Book(placement), Phase::Queued) => return book(ledger, next, placement),
        (&Action::Extend { limit }, _) => return extend(ledger, next, limit, limit),
        (&Action::ExtendForClockStep(step), Phase::Running(run)) => {
            let Placement { window, margin, .. } = *run.placement;
            let work_end = if current.submission.kind.is_job() { window.end - margin } else { window.end };
            run.clock_step = run.clock_step + step;
            return extend(ledger, next, work_end.since(window.start) + step, current.request().limit + step);
        }
        (&Action::MoveEnd(end), _) => return move_end(ledger, next, end),
        (Action::Renew(renewal), _) => renew(&mut next, renewal)?,
        (Action::SwapGpu { node, old, new }, _) => return swap_gpu(ledger, next, node, old, new),
        (Action::ConfirmEnd, Phase::Running(run)) => run.earlier_deadline = None,
        (&Action::AwaitLaunch(awaits), Phase::Running(run)) => run.awaits_launch = awaits,
        (&Action::SetUnusedSince(time), Phase::Running(run)) => run.unused_since = time,
        (Action::Unbook(cause), Phase::Booked(placement)) => {
            let unbooked = Move { at: now, cause: *cause, from: placement.window.start, to: None };
            push_bounded(&mut next.moves, unbooked, MAX_MOVES);
            next.phase = Phase::Queued;
        }
        (Action::DropPromise, Phase::Queued) if current.is_movable() => next.promise = None,
        (Action::Amend(new), _) if may_amend(current, new) => next.submission = sharing_with_array(ledger, new.clone()),
        (Action::WaivePromise(cause), Phase::Queued | Phase::Booked(_)) => {
            let promise = current.promise.ok_or_else(illegal)?;
            if matches!(promise, Promise::StartBy(_)) {
                next.promise = None;
                next.phase = Phase::Queued;
            }
            let exception = PromiseException { at: now, cause: *cause, promised: promise.start_by() };
            push_bounded(&mut next.exceptions, exception, MAX_EXCEPTIONS);
        }
        (Action::Hold(held), Phase::Queued | Phase::Booked(_)) => next.held = Some(held.clone().into()),
        (Action::Hold(held), Phase::Releasing(_, outcome)) if outcome.requeue => next.held = Some(held.clone().into()),
        (Action::Unhold, _) if current.held.is_some() => next.held = None,
        (Action::Start, Phase::Booked(placement)) if current.held.is_none() => {
            check_start_time(current, placement.window, now)?;
            ledger.check_handed_over(current)?;
            next.phase = Phase::Running(Box::new(Run::starting(ledger.header.epoch, placement.clone(), now)));
            next.attempt += 1;
        }
        // An array only loses its waiting tasks here. It ends at the commit after which it has no task left.
        (Action::Stop(outcome), Phase::Queued) if current.progress.is_some() => {
            let progress = next.progress.as_mut().ok_or_else(illegal)?;
            progress.waiting = IndexSet::default();
            progress.stopped = Some(outcome.clone());
        }
        (&Action::SkipTasks { first, last }, Phase::Queued) if first <= last && current.has_waiting_task(first) => {
            skip_tasks(next.progress.as_mut().ok_or_else(illegal)?, first, last);
        }
        // Nothing runs in a maintenance window, so no node has to confirm a release.
        (Action::Stop(outcome), Phase::Running(run)) if current.submission.kind == Kind::Maintenance => {
            run.released = run.released.iter().map(|_| Some(now)).collect();
            next.phase = Phase::Ended { at: now, outcome: outcome.clone(), run: Some(run.clone()) };
        }
        (Action::Stop(outcome), Phase::Queued | Phase::Booked(_)) => {
            next.phase = Phase::Ended { at: now, outcome: outcome.clone(), run: None };
            next.promise = None;
            next.held = None;
        }
        (Action::Stop(outcome), Phase::Running(run)) => next.phase = Phase::Releasing(run.clone(), outcome.clone()),
        // The allocation is already stopping, so a second stop matters only if it can change whether the job runs
        // again.
        (Action::Stop(new), Phase::Releasing(run, old))
            if new.requeue != old.requeue || current.may_run_again(run, old) =>
        {
            *old = new.clone();
            if !new.requeue {
                next.held = None;
            }
        }
        (Action::Release { node, ran, exit, usage, held_until }, Phase::Releasing(run, _)) => {
            let unreleased = run.placement.share_index(node).filter(|&share| run.released.get(share).is_none());
            run.release(unreleased.ok_or_else(illegal)?, now, *held_until);
            run.ran |= ran;
            run.usage = run.usage.merged_with(*usage);
            run.exit = Exit::worst(run.exit.into_iter().chain(*exit));
            end_if_released(&mut next.phase, now);
        }
        (Action::Abandon { replace_files }, Phase::Releasing(run, _)) => {
            let released_any = release_silent_nodes(ledger, run);
            next.abandoned |= released_any && *replace_files;
            end_if_released(&mut next.phase, now);
        }
        (Action::Requeue, Phase::Ended { outcome, run: Some(run), .. }) if current.may_run_again(run, outcome) => {
            // After a failed launch the promise still holds, and the same entry must keep or waive it.
            if outcome.requeue {
                next.promise = None;
            }
            next.submission = submission_for_next_run(current);
            next.phase = Phase::Queued;
        }
        (Action::DropSteps, Phase::Running(run)) => {
            run.steps.clear();
            run.skip_step_numbers();
        }
        (Action::AddStep { tasks, shares, work_bytes }, Phase::Running(run)) => {
            run.last_step = run.last_step.checked_add(1).ok_or_else(illegal)?;
            let step = Step {
                number: run.last_step,
                tasks: tasks.clone(),
                shares: shares.clone(),
                cancelled: false,
                work_bytes: *work_bytes,
            };
            if !run.has_room_for(&step) {
                return Err(ApplyError::StepDevicesBusy(current.id));
            }
            run.steps.push(Arc::new(step));
            run.unused_since = None;
        }
        (Action::CancelStep { number }, Phase::Running(run)) => {
            let at = run.steps.iter().position(|step| step.number == *number).ok_or_else(illegal)?;
            Arc::make_mut(&mut run.steps[at]).cancelled = true;
        }
        (Action::EndStep { number }, Phase::Running(run)) => {
            let at = run.steps.iter().position(|step| step.number == *number).ok_or_else(illegal)?;
            run.steps.remove(at);
        }
        _ => return Err(illegal()),
    }
    checked_change(current, next)
}

/// A reservation keeps its devices for as long as a job inside it has any.
fn check_jobs_inside(ledger: &Ledger, current: &Allocation, action: &Action) -> Result<(), ApplyError> {
    let job = match (action, &current.phase) {
        _ if current.submission.kind != Kind::Reservation => None,
        (Action::Unbook(_) | Action::Stop(_), Phase::Booked(_)) => {
            ledger.placed_inside(current.id).find(|job| job.held_shares().next().is_some())
        }
        (Action::Release { node, .. }, _) => ledger.placed_inside_on(current.id, node).next(),
        _ => None,
    };
    match job {
        Some(job) => Err(ApplyError::ReservationInUse { id: current.id, job: job.id }),
        None => Ok(()),
    }
}

/// An allocation's user, kind and array indices never change. What it asks for changes only while it holds nothing.
fn may_amend(current: &Allocation, new: &Submission) -> bool {
    fn identity(submission: &Submission) -> impl PartialEq + '_ {
        let options = &submission.request.options;
        (&submission.user, &submission.kind, options.task, options.array.as_ref().map(|array| &array.indices))
    }
    /// The parts of a request on which its placement depends.
    fn demand(request: &Request) -> impl PartialEq + '_ {
        (&request.resources, request.limit, request.start, request.options.within, request.options.preemption_notice())
    }
    let may_ask_anew = current.phase == Phase::Queued && current.is_movable();
    current.is_live()
        && identity(&current.submission) == identity(new)
        && (may_ask_anew || demand(current.request()) == demand(&new.request))
}

/// Appends `item`, and drops the oldest items beyond `max`.
fn push_bounded<T>(history: &mut ThinVec<T>, item: T, max: usize) {
    history.push(item);
    history.drain(..history.len().saturating_sub(max));
}

/// Releases the shares on silent nodes without their confirmation. Returns true if there were any.
fn release_silent_nodes(ledger: &Ledger, run: &mut Run) -> bool {
    let mut released_any = false;
    for (position, share) in run.placement.clone().shares.iter().enumerate() {
        if let Some(node) = ledger.fleet().node(share.node.as_str())
            && node.condition.silent
            && run.released.get(position).is_none()
        {
            run.release(position, ledger.header.time, node.condition.last_heard);
            // Nobody can tell whether the job started there, so it counts as having run.
            run.ran = true;
            released_any = true;
        }
    }
    released_any
}

fn end_if_released(phase: &mut Phase, at: Time) {
    if let Phase::Releasing(run, outcome) = phase
        && run.released.all()
    {
        *phase = Phase::Ended { at, outcome: outcome.clone(), run: Some(run.clone()) };
    }
}

pub(super) fn requeue_ended(ledger: &Ledger, ended: &Allocation) -> Result<Allocation, ApplyError> {
    let id = ended.id;
    if id >= ledger.header.next_id {
        return Err(ApplyError::UnknownAllocation(id));
    }
    let stored = ledger.allocation(id);
    if stored.is_some() || ended.is_live() || ended.submission.is_fixed() {
        let state = stored.map_or(ended.state(), |stored| stored.state());
        return Err(ApplyError::IllegalTransition { id, state, action: "be queued again" });
    }
    checked_allocation(AllocationRecord {
        phase: Phase::Queued,
        promise: None,
        submission: sharing_with_array(ledger, submission_for_next_run(ended)),
        ..ended.next_version()
    })
}

/// The submission without the extra time that the last run was given for a step of ledger time.
fn submission_for_next_run(ended: &Allocation) -> Arc<Submission> {
    let mut submission = ended.submission.clone();
    if let Some(run) = ended.run().filter(|run| run.clock_step > Span::ZERO) {
        let request = Arc::make_mut(&mut Arc::make_mut(&mut submission).request);
        request.limit = Span::from_millis(request.limit.millis().saturating_sub(run.clock_step.millis()));
    }
    submission
}
