//! Reviews queued requests when what they wait for has changed. It puts those that are ready in the queue, and ends those
//! that can no longer run because of a dependency, a deadline or their reservation.

use berth_ledger::work::Budget;
use berth_ledger::{
    Action, AllocationId, AllocationRecord, ApplyError, Dependency, DependencyTarget, EndState, Outcome, Phase,
    Readiness, Span, Transaction,
};

use super::lifecycle::{after_restore, split_task, stop};
use super::sessions::NodeSessions;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;
use crate::admission::request_mut;
use crate::wording::UnmeetableDependency;

/// In a run of up to this many tasks that cannot meet their dependency, each gets a record that says so.
const MAX_CANCELLED_SINGLY: usize = 64;

/// True if there may be more to review.
pub(super) fn review(view: &mut LedgerView, sessions: &NodeSessions, time: &Timekeeper, budget: Budget) -> bool {
    let now = (!time.is_disputed()).then(|| time.now());
    budget.run(|| {
        let Some(id) = view.next_to_review(now) else { return false };
        if view.ledger().allocation(id).is_some_and(|allocation| allocation.phase == Phase::Queued) {
            view.decide_or_report(|transaction| {
                pin_delays_to_tasks(transaction, id)?;
                end_if_unrunnable(transaction, sessions, id)
            });
            if view.refresh_in_queue(id) {
                view.agenda_mut().note_request_ready();
            }
            view.watch_deadline(id);
        }
        true
    })
}

/// An array forgets when a task began once that task has ended. So a dependency with a delay is changed to name the task
/// by its own id, once it has one. A delay after a whole array follows the task that started last.
pub(super) fn pin_delays_to_tasks(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let waiting = ledger.live(id)?;
    let pinned = |dependency| match dependency {
        Dependency::After(DependencyTarget { id: array, index }, delay) if delay > Span::ZERO => {
            let task = index.map_or_else(|| ledger.last_task_to_start(array), |index| ledger.task(array, index))?;
            Some(Dependency::After(DependencyTarget { id: task, index: None }, delay))
        }
        _ => None,
    };
    if waiting.request().options.dependencies.delays().all(|dependency| pinned(dependency).is_none()) {
        return Ok(());
    }
    let mut amended = AllocationRecord::clone(waiting);
    for dependency in &mut request_mut(&mut amended).options.dependencies.items {
        *dependency = pinned(*dependency).unwrap_or(*dependency);
    }
    transaction.update(id, Action::Amend(amended.submission))
}

/// For an array whose tasks each depend on a counterpart, it ends just the next task, or a long run that begins there.
pub(super) fn end_if_unrunnable(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    mut id: AllocationId,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let queued = ledger.live(id)?;
    if queued.progress.as_ref().is_some_and(|progress| progress.waiting.is_empty()) {
        return Ok(());
    }
    let (options, next_task) = (&queued.request().options, ledger.next_task(queued));
    let earliest_end = ledger.header().time + queued.request().limit;
    let has_ended =
        |&id: &AllocationId| ledger.allocation(id).is_none_or(|reservation| reservation.outcome().is_some());

    let outcome = if let Readiness::Never(dependency) = ledger.readiness(queued, next_task) {
        // What it depends on may have run again since a restored backup. It is reviewed when its hold is lifted.
        if queued.held.is_some() && after_restore::awaits_any_node(ledger, sessions) {
            return Ok(());
        }
        if let (Dependency::AfterCorr(_), Some(index)) = (dependency, next_task) {
            let last = ledger.last_task_ruled_out(queued, dependency, index);
            let runs = queued.progress.iter().flat_map(|progress| progress.waiting.runs_within(index, last));
            if runs.flat_map(|(first, last)| first..=last).nth(MAX_CANCELLED_SINGLY).is_some() {
                return transaction.update(id, Action::SkipTasks { first: index, last });
            }
            id = split_task(transaction, id, index)?;
        }
        Outcome::new(EndState::Cancelled, UnmeetableDependency(dependency).to_string())
    } else if let Some(deadline) = options.deadline.filter(|&deadline| earliest_end > deadline) {
        Outcome::new(EndState::Failed, format!("it could no longer end by its deadline, {deadline}"))
    } else if let Some(reservation) = options.within.filter(has_ended) {
        Outcome::new(EndState::Cancelled, format!("reservation {reservation} has ended"))
    } else {
        return Ok(());
    };
    // Ending an array would stop its tasks, and those that have left it should run on.
    if transaction.ledger().live_task_count(id) > 0 {
        return Ok(());
    }
    stop(transaction, sessions, id, outcome)
}
