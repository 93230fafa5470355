//! `update`: a request is replaced by another, and keeps its promise if that still fits.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, Array, Dependency, DependencyResult, JobOptions, Ledger,
    MoveCause, Phase, Request, Start, Submission, Time, TimeLimit, Transaction, gpu_ms,
};

use super::extend::with_waiting_tasks;
use super::submit::load_dependency_targets;
use crate::admission::{admit, check_options_suit_kind};
use crate::explain::display_id;
use crate::explain::preview::check_booking_limits;
use crate::scheduler::lifecycle::booking::{book, earliest_placement, plan_context};
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};
use crate::share::reserved_time::reserved_time_violation;
use crate::{SchedulerError, SubmissionDraft};

impl Scheduler {
    /// `change` makes the new request from the old. For an array, it changes each task that has not started.
    pub fn update(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        change: impl Fn(&Submission) -> Result<SubmissionDraft, SchedulerError>,
        ended: Vec<(AllocationId, DependencyResult)>,
    ) -> Result<WriteResult, SchedulerError> {
        self.to_review.insert(id);
        let sharers = |ledger: &Ledger| ledger.allocation(id).map(|it| it.request().options.shared_with.clone());
        let earlier_sharers = sharers(&self.ledger);
        let written = self.once(write, |transaction, contacts| {
            let array = write.find_manageable(transaction.ledger(), id)?.request().options.array.clone();
            for id in with_waiting_tasks(transaction, id) {
                let old = transaction.ledger().live(id)?.clone();
                // A task is shown as its array, so that a change of the throttle passes over it.
                let mut shown = Submission::clone(&old.submission);
                Arc::make_mut(&mut shown.request).options.array.clone_from(&array);
                let mut draft = change(&shown)?;
                draft.spec.options.array.take_if(|_| old.progress.is_none());
                let new = amended(transaction, write, &old, draft)?;
                if old.attempt == 0 && old.request().options.dependencies != new.request.options.dependencies {
                    load_dependency_targets(transaction, &new, ended.clone())?;
                }
                replace(transaction, contacts, &old, new)?;
                if waits_for_itself(transaction.ledger(), id) {
                    let own = display_id(transaction.ledger(), id);
                    return Err(SchedulerError::WrongState(format!("allocation {own} would then wait for itself")));
                }
            }
            Ok(WriteResult::of(id))
        })?;
        if sharers(&self.ledger) != earlier_sharers {
            let shares = self.ledger.allocation(id).into_iter().flat_map(|it| it.held_shares());
            self.troubled.extend(shares.map(|share| share.node.clone()));
            self.capacity_freed = true;
        }
        Ok(written)
    }
}

/// What stays as it was is not filled in again.
fn amended(
    transaction: &Transaction,
    write: &WriteContext,
    old: &Allocation,
    mut draft: SubmissionDraft,
) -> Result<Arc<Submission>, SchedulerError> {
    let was = old.request();
    write.check_may_raise(draft.spec.options.nice, was.options.nice)?;
    (draft.spec.options.task, draft.spec.options.hold) = (was.options.task, false);
    let SubmissionDraft { name, spec: wish, .. } = &draft;
    let asks_the_same = (&wish.resources, wish.limit, wish.start)
        == (&was.resources, TimeLimit::Exactly(was.limit), was.start)
        && (&wish.options.account, wish.options.within) == (&was.options.account, was.options.within);
    let mut new = if asks_the_same {
        wish.validate()?;
        check_options_suit_kind(&old.submission.kind, &wish.options)?;
        let request = Arc::new(Request { options: wish.options.clone(), ..was.clone() });
        Arc::new(Submission { name: name.clone(), request, ..Submission::clone(&old.submission) })
    } else if matches!(wish.start, Start::At(_)) || matches!(wish.limit, TimeLimit::Until(_)) {
        return Err(SchedulerError::WrongState(
            "an exact window cannot be asked for by an update; ask for a new one".into(),
        ));
    } else {
        let Submission { user, key, by_operator, work_bytes, .. } = Submission::clone(&old.submission);
        SubmissionDraft { work_bytes, ..draft }.with_defaults(plan_context(transaction), user, key, by_operator)?
    };
    Arc::make_mut(&mut Arc::make_mut(&mut new).request).options.hold = was.options.hold;
    Ok(new)
}

/// The request without the terms that have no bearing on its place.
fn as_placed(request: &Request) -> Request {
    let array = request.options.array.as_ref().map(|array| Array { throttle: None, ..array.clone() });
    let (comment, shared_with, nice, requeue) = Default::default();
    Request {
        options: JobOptions { comment, shared_with, nice, requeue, array, ..request.options.clone() },
        ..request.clone()
    }
}

fn replace(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    old: &Allocation,
    new: Arc<Submission>,
) -> Result<(), SchedulerError> {
    let id = old.id;
    if as_placed(old.request()) == as_placed(&new.request) {
        return Ok(transaction.update(id, Action::Amend(new))?);
    }
    if !old.is_movable() {
        let cause = if old.run().is_some() { "it has started" } else { "its window is fixed" };
        return Err(SchedulerError::WrongState(format!(
            "allocation {id} cannot ask for something else: {cause}; `berth extend` gives it more time"
        )));
    }
    let asked = AllocationRecord { submission: new, phase: Phase::Queued, ..AllocationRecord::clone(old) };
    let new = admit(plan_context(transaction), asked, Some(old))?;
    if old.placement().is_some() {
        transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
    }
    transaction.update(id, Action::Amend(new.clone()))?;
    let (site, amended) = (plan_context(transaction), transaction.ledger().live(id)?);
    if old.placement().is_none() {
        return Ok(());
    }
    let Some(placement) = earliest_placement(site, contacts, amended, Time::MAX) else {
        return Ok(transaction.update(id, Action::DropPromise)?);
    };
    let asks_for_more = gpu_ms(placement.kept_milli_gpus(), new.request.limit)
        > gpu_ms(old.charged_milli_gpus(), old.request().limit)
        || new.request.options.account != old.request().options.account;
    // It was counted among the bookings before, so only its hours can be too many.
    let is_restrained = asks_for_more
        && check_booking_limits(site, amended, &placement)?.is_some_and(|it| !it.is_bound())
        || reserved_time_violation(site.ledger, amended, &placement, site.now).is_some();
    let keeps_its_turn = new.request.options.dependencies == old.request().options.dependencies
        && !new.request.options.preemptible
        && old.promise.is_some_and(|promise| placement.window.start <= promise.start_by());
    Ok(match keeps_its_turn && !is_restrained {
        true => book(transaction, contacts, id, placement),
        false => transaction.update(id, Action::DropPromise),
    }?)
}

/// A new job can wait only for older ones, so only an update could close a circle.
fn waits_for_itself(ledger: &Ledger, id: AllocationId) -> bool {
    let (mut pending, mut seen) = (awaited_by(ledger, id), BTreeSet::new());
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(awaited_by(ledger, next));
        }
    }
    seen.contains(&id)
}

/// To wait for a whole array is to wait for the tasks that have left it too.
fn awaited_by(ledger: &Ledger, id: AllocationId) -> Vec<AllocationId> {
    let Some(waiting) = ledger.allocation(id).filter(|it| it.attempt == 0) else { return Vec::new() };
    let whole = |array| ledger.tasks_of(array).map(|(_, task)| task).chain([array]);
    let awaited = |dependency: &Dependency| match dependency.target() {
        None => {
            ledger.jobs_with_same_name(&waiting.submission).take_while(|&other| other < id).flat_map(whole).collect()
        }
        Some(target) if let Some(index) = target.index => vec![ledger.task(target.id, index).unwrap_or(target.id)],
        Some(target) => Vec::from_iter(whole(target.id)),
    };
    waiting.request().options.dependencies.items.iter().flat_map(awaited).collect()
}
