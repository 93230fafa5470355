//! Keeps the queue true to the ledger, and ends what can no longer run: for a dependency, a deadline or its reservation.

use berth_ledger::{
    Action, AllocationDiff, AllocationId, AllocationRecord, Applied, ApplyError, Dependency, DependencyTarget,
    EndState, Outcome, Phase, Readiness, Span, Transaction,
};

use super::Scheduler;
use super::lifecycle::booking::{plan_context, split_task};
use super::lifecycle::stop::stop;
use super::recovery::awaits_any_node;
use super::sessions::silence::NodeSessions;
use crate::admission::request_mut;
use crate::explain::describe_unmeetable;

/// So that a failure with a million dependents does not keep heartbeats waiting.
const MAX_REVIEWS_PER_TICK: usize = 1024;

impl Scheduler {
    /// After a takeover, or a change of policy.
    pub(crate) fn review_all(&mut self) {
        self.to_review.extend(self.ledger.queued());
    }

    /// Notes whatever an entry may have made ready, or hopeless.
    pub(crate) fn note_waiting(&mut self, applied: &Applied) {
        for AllocationDiff { before, after } in &applied.allocations {
            let (id, terms) = (after.id, &after.request().options);
            let is_new = before.is_none() && after.version == 1 && after.progress.is_none();
            let was_queued = before.as_ref().is_none_or(|before| before.phase == Phase::Queued);
            if was_queued || after.phase == Phase::Queued {
                // A new request has just been tried; any other may fit now.
                let stands_in_line = self.queue.refresh(&self.ledger, id);
                self.queue_moved |= stands_in_line;
                self.capacity_freed |=
                    stands_in_line && !is_new && before.as_ref().is_none_or(|it| it.progress == after.progress);
                self.note_deadline(id);
            }
            let was_booked = before.as_ref().is_some_and(|before| matches!(before.phase, Phase::Booked(_)));
            self.queue_moved |= was_booked && !matches!(after.phase, Phase::Booked(_));

            let stage = |it: &berth_ledger::Allocation| {
                (it.attempt, it.is_live(), it.progress.as_ref().map(|it| it.succeeded.len() + it.failed.len()))
            };
            let unstarted = (0, true, after.progress.as_ref().map(|_| 0));
            if before.as_ref().map_or(unstarted, |before| stage(before)) != stage(after) {
                self.to_review.extend(self.ledger.dependents(id).chain(after.progress.as_ref().map(|_| id)));
                self.to_review.extend(terms.task.into_iter().flat_map(|task| self.ledger.dependents(task.array)));
            }
            let is_let_go = after.held.is_none() && before.as_ref().is_some_and(|before| before.held.is_some());
            if after.phase == Phase::Queued && !is_new && (after.progress.is_none() || is_let_go) {
                self.to_review.insert(id);
            }
            for old in before.iter().filter(|old| !after.is_live() || old.submission.name != after.submission.name) {
                self.to_review.extend(self.ledger.jobs_with_same_name(&old.submission).next());
                self.reported.extend(terms.within);
            }
        }
    }

    fn note_deadline(&mut self, id: AllocationId) {
        let queued = self.ledger.allocation(id).filter(|it| it.phase == Phase::Queued);
        let last_start = queued.and_then(|queued| Some(queued.request().options.deadline? - queued.request().limit));
        self.last_starts.extend(last_start.map(|time| (time + Span::from_millis(1), id)));
    }

    pub(crate) fn review_waiting(&mut self) {
        while !self.is_paused() && self.last_starts.first().is_some_and(|&(time, _)| time <= self.now()) {
            self.to_review.extend(self.last_starts.pop_first().map(|(_, id)| id));
        }
        for _ in 0..MAX_REVIEWS_PER_TICK {
            let Some(id) = self.to_review.pop_first() else { return };
            if self.ledger.allocation(id).is_some_and(|it| it.phase == Phase::Queued) {
                self.decide_or_report(|transaction, contacts| {
                    pin_delays_to_tasks(transaction, id)?;
                    end_if_unrunnable(transaction, contacts, id)
                });
                self.capacity_freed |= self.queue.refresh(&self.ledger, id);
                self.note_deadline(id);
            }
        }
    }
}

/// An array forgets when a task began once it has ended. So a delay follows that task by its own id, once it has one.
/// A delay after a whole array follows the task that started last.
pub(crate) fn pin_delays_to_tasks(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let waiting = ledger.live(id)?;
    let by_own_id = |dependency| match dependency {
        Dependency::After(DependencyTarget { id, index }, delay) if delay > Span::ZERO => {
            let task = index.map_or_else(|| ledger.last_task_to_start(id), |index| ledger.task(id, index))?;
            Some(Dependency::After(DependencyTarget { id: task, index: None }, delay))
        }
        _ => None,
    };
    if waiting.request().options.dependencies.delays().all(|dependency| by_own_id(dependency).is_none()) {
        return Ok(());
    }
    let mut following = AllocationRecord::clone(waiting);
    request_mut(&mut following)
        .options
        .dependencies
        .items
        .iter_mut()
        .for_each(|it| *it = by_own_id(*it).unwrap_or(*it));
    transaction.update(id, Action::Amend(following.submission))
}

/// For an array whose tasks each have a counterpart, it ends just the next task.
pub(crate) fn end_if_unrunnable(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let (now, ledger) = (plan_context(transaction).now, transaction.ledger());
    let queued = ledger.live(id)?;
    let (terms, index) = (&queued.request().options, ledger.next_task(queued));
    if queued.progress.as_ref().is_some_and(|progress| progress.waiting.is_empty()) {
        return Ok(());
    }
    let missed = terms.deadline.filter(|&deadline| now + queued.request().limit > deadline);
    let closed = terms.within.filter(|&within| ledger.allocation(within).is_none_or(|it| it.outcome().is_some()));
    let (id, outcome) = match (ledger.readiness(queued, index), index, missed, closed) {
        // What it depends on may have run again since a restored backup. It is reviewed when it is let go.
        (Readiness::Never(_), ..) if queued.held.is_some() && awaits_any_node(ledger, contacts) => return Ok(()),
        (Readiness::Never(dependency @ berth_ledger::Dependency::AfterCorr(_)), Some(index), ..) => {
            (split_task(transaction, id, index)?, Outcome::new(EndState::Cancelled, describe_unmeetable(dependency)))
        }
        (Readiness::Never(dependency), ..) => (id, Outcome::new(EndState::Cancelled, describe_unmeetable(dependency))),
        (_, _, Some(deadline), _) => {
            (id, Outcome::new(EndState::Failed, format!("it could no longer end by its deadline, {deadline}")))
        }
        (.., Some(reservation)) => {
            (id, Outcome::new(EndState::Cancelled, format!("reservation {reservation} has ended")))
        }
        _ => return Ok(()),
    };
    // Ending an array would stop its tasks, and those that have left it run on.
    if transaction.ledger().live_task_count(id) > 0 {
        return Ok(());
    }
    stop(transaction, contacts, id, outcome)
}
