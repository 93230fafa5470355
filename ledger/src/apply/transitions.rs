//! The rules of `apply`: legal transitions, and what may happen to a node that is held.
//!
//! Every replica must reach the same verdict, so these read nothing but the ledger and the change.

use std::sync::Arc;

use super::booking::{book, extend};
use super::completeness::checked_allocation;
use super::preemption::move_end;
use super::promises::check_start;
use super::reservations::{renew, swap_gpu};
use crate::base::{Span, Time};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Move, Phase, Promise, PromiseException};
use crate::model::change::Action;
use crate::model::placement::Placement;
use crate::model::request::{Kind, Submission};
use crate::model::run::{Exit, Run, Step};
use crate::state::Ledger;

const MAX_EXCEPTIONS: usize = 16;
const MAX_MOVES: usize = 8;

pub(super) fn transition(ledger: &Ledger, current: &Allocation, action: &Action) -> Result<Allocation, ApplyError> {
    let now = ledger.header.time;
    let illegal = || ApplyError::IllegalTransition { id: current.id, state: current.state(), action: action.verb() };
    let mut next = AllocationRecord { version: current.version + 1, ..AllocationRecord::clone(current) };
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
        (Action::Renew(renewal), _) => return renew(next, renewal),
        (Action::SwapGpu { node, old, new }, _) => return swap_gpu(ledger, next, (node, old, new)),
        (Action::ConfirmEnd, Phase::Running(run)) => run.earlier_deadline = None,
        (&Action::AwaitLaunch(awaits), Phase::Running(run)) => run.awaits_launch = awaits,
        (&Action::SetUnusedSince(time), Phase::Running(run)) => run.unused_since = time,
        (Action::Unbook(cause), Phase::Booked(placement)) => {
            next.moves.push(Move { at: now, cause: *cause, from: placement.window.start, to: None });
            next.moves.drain(..next.moves.len().saturating_sub(MAX_MOVES));
            next.phase = Phase::Queued;
        }
        (Action::DropPromise, Phase::Queued) if current.is_movable() => next.promise = None,
        (Action::Amend(new), _) if current.may_be_amended_to(new) => next.submission = new.clone(),
        (Action::WaivePromise(cause), Phase::Queued | Phase::Booked(_)) => {
            let promise = current.promise.ok_or_else(illegal)?;
            if matches!(promise, Promise::StartBy(_)) {
                (next.promise, next.phase) = (None, Phase::Queued);
            }
            next.exceptions.push(PromiseException { at: now, cause: *cause, promised: promise.start_by() });
            next.exceptions.drain(..next.exceptions.len().saturating_sub(MAX_EXCEPTIONS));
        }
        (Action::Hold(held), Phase::Queued | Phase::Booked(_)) => next.held = Some(held.clone().into()),
        (Action::Hold(held), Phase::Releasing(_, outcome)) if outcome.requeue => next.held = Some(held.clone().into()),
        (Action::Unhold, _) if current.held.is_some() => next.held = None,
        (Action::Start, Phase::Booked(placement)) if current.held.is_none() => {
            check_start(ledger, current, placement)?;
            next.phase = Phase::Running(Box::new(Run::starting(ledger.header.epoch, placement.clone(), now)));
            next.attempt += 1;
        }
        // It ends at the commit that leaves it no task.
        (Action::Stop(outcome), Phase::Queued) if current.progress.is_some() => {
            let progress = next.progress.as_mut().ok_or_else(illegal)?;
            (progress.waiting, progress.stopped) = (Default::default(), Some(outcome.clone()));
        }
        // Nothing runs in it, so no node need confirm anything.
        (Action::Stop(outcome), Phase::Running(run)) if current.submission.kind == Kind::Maintenance => {
            run.released.fill(Some(now));
            next.phase = Phase::Ended { at: now, outcome: outcome.clone(), run: Some(run.clone()) };
        }
        (Action::Stop(outcome), Phase::Queued | Phase::Booked(_)) => {
            next.phase = Phase::Ended { at: now, outcome: outcome.clone(), run: None };
            (next.promise, next.held) = (None, None);
        }
        (Action::Stop(outcome), Phase::Running(run)) => next.phase = Phase::Releasing(run.clone(), outcome.clone()),
        // The one thing that can still change is whether it runs again.
        (Action::Stop(new), Phase::Releasing(run, old))
            if new.requeue != old.requeue || current.may_run_again(run, old) =>
        {
            *old = new.clone();
            next.held.take_if(|_| !new.requeue);
        }
        (Action::Release { node, ran, exit, usage, held_until }, Phase::Releasing(run, _)) => {
            let at = run.placement.share_index(node).filter(|&at| run.released[at].is_none()).ok_or_else(illegal)?;
            run.release(at, now, *held_until);
            run.ran |= ran;
            run.usage = run.usage.merged_with(*usage);
            run.exit = Exit::worst(run.exit.into_iter().chain(*exit));
            end_if_released(&mut next.phase, now);
        }
        (Action::Abandon { replace_files }, Phase::Releasing(run, _)) => {
            for (at, share) in run.placement.clone().shares.iter().enumerate() {
                let silent = ledger.fleet().node(share.node.as_str()).filter(|node| node.condition.silent);
                if let Some(node) = silent.filter(|_| run.released[at].is_none()) {
                    run.release(at, now, node.condition.last_heard);
                    run.ran = true;
                    next.abandoned |= replace_files;
                }
            }
            end_if_released(&mut next.phase, now);
        }
        (Action::Requeue, Phase::Ended { outcome, run: Some(run), .. }) if current.may_run_again(run, outcome) => {
            // A failed launch leaves the promise standing, to be kept or excused.
            next.promise.take_if(|_| outcome.requeue);
            next.submission = submission_for_next_run(current);
            next.phase = Phase::Queued;
        }
        (Action::DropSteps, Phase::Running(run)) => {
            run.steps.clear();
            run.skip_step_numbers();
        }
        (Action::AddStep { tasks, shares: portions, work_bytes }, Phase::Running(run)) => {
            run.last_step = run.last_step.checked_add(1).ok_or_else(illegal)?;
            let step = Step {
                number: run.last_step,
                tasks: tasks.clone(),
                shares: portions.clone(),
                cancelled: false,
                work_bytes: *work_bytes,
            };
            if !run.has_room_for(&step) {
                return Err(ApplyError::StepDevicesBusy(current.id));
            }
            run.steps.push(step);
            run.unused_since = None;
        }
        (Action::CancelStep { number }, Phase::Running(run)) => {
            run.steps.iter_mut().find(|step| step.number == *number).ok_or_else(illegal)?.cancelled = true;
        }
        (Action::EndStep { number }, Phase::Running(run)) => {
            let at = run.steps.iter().position(|step| step.number == *number).ok_or_else(illegal)?;
            run.steps.remove(at);
        }
        _ => return Err(illegal()),
    }
    checked_allocation(next)
}

/// A reservation keeps its devices for as long as a job inside it has any.
fn check_jobs_inside(ledger: &Ledger, current: &Allocation, action: &Action) -> Result<(), ApplyError> {
    let node = match (action, &current.phase) {
        (Action::Unbook(_) | Action::Stop(_), Phase::Booked(_)) => None,
        (Action::Release { node, .. }, _) => Some(node),
        _ => return Ok(()),
    };
    let has_devices =
        |job: &&Arc<Allocation>| job.held_shares().any(|share| node.is_none_or(|node| share.node == *node));
    match ledger.jobs_inside(current.id).find(has_devices) {
        Some(job) => Err(ApplyError::ReservationInUse { id: current.id, job: job.id }),
        None => Ok(()),
    }
}

impl Allocation {
    /// What it is and whose never changes. What it asks for changes only while it holds nothing.
    fn may_be_amended_to(&self, new: &Submission) -> bool {
        let (old, (was, is)) = (&self.submission, (self.request(), &new.request));
        let identity = |it: &Submission| {
            let terms = &it.request.options;
            (it.user.clone(), it.kind.clone(), terms.task, terms.array.as_ref().map(|array| array.indices.clone()))
        };
        let asks_the_same = (&was.resources, was.limit, was.start) == (&is.resources, is.limit, is.start)
            && (was.options.within, was.options.preemption_notice())
                == (is.options.within, is.options.preemption_notice());
        self.is_live()
            && identity(old) == identity(new)
            && (asks_the_same || self.phase == Phase::Queued && self.is_movable())
    }
}

fn end_if_released(phase: &mut Phase, at: Time) {
    if let Phase::Releasing(run, outcome) = phase
        && run.unreleased_shares().next().is_none()
    {
        *phase = Phase::Ended { at, outcome: outcome.clone(), run: Some(run.clone()) };
    }
}

pub(super) fn requeue_ended(ledger: &Ledger, ended: &Allocation) -> Result<Allocation, ApplyError> {
    let id = ended.id;
    if id >= ledger.header.next_id {
        return Err(ApplyError::UnknownAllocation(id));
    }
    let present = ledger.allocation(id).map_or(ended, |live| live);
    if present.is_live() || ledger.allocation(id).is_some() || ended.submission.is_fixed() {
        return Err(ApplyError::IllegalTransition { id, state: present.state(), action: "be queued again" });
    }
    checked_allocation(AllocationRecord {
        version: ended.version + 1,
        phase: Phase::Queued,
        promise: None,
        submission: submission_for_next_run(ended),
        ..AllocationRecord::clone(ended)
    })
}

/// Without what the last run was given to make up for a step of ledger time.
fn submission_for_next_run(ended: &Allocation) -> Arc<Submission> {
    let mut submission = ended.submission.clone();
    if let Some(run) = ended.run().filter(|run| run.clock_step > Span::ZERO) {
        let request = Arc::make_mut(&mut Arc::make_mut(&mut submission).request);
        request.limit = Span::from_millis(request.limit.millis().saturating_sub(run.clock_step.millis()));
    }
    submission
}
