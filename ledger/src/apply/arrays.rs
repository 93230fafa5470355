//! Job arrays: splits a task from its array, and records each task's end in the array.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::completeness::checked_allocation;
use super::undo_log::UndoLog;
use crate::base::AllocationId;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, ArrayProgress, Phase};
use crate::model::request::{Dependencies, Submission};
use crate::model::run::EndState;
use crate::state::Ledger;

/// Returns the array without the task `index`, and that task as a job of its own with the given `id`.
pub(super) fn split_array_task(
    array: &Allocation,
    index: u32,
    id: AllocationId,
) -> Result<(Allocation, Allocation), ApplyError> {
    let no_such_task = || ApplyError::NoWaitingTask { array: array.id, index };
    let mut rest = array.next_version();
    let progress = rest.progress.as_mut().filter(|_| array.has_waiting_task(index)).ok_or_else(no_such_task)?;
    progress.waiting.remove(index);

    let mut submission = Submission::clone(&array.submission);
    let options = &mut Arc::make_mut(&mut submission.request).options;
    options.task = options.array.take().ok_or_else(no_such_task)?.task(array.id, index);
    options.dependencies = Dependencies::default();
    options.hold = false;
    let task = AllocationRecord::queued(id, Arc::new(submission), array.submitted);
    Ok((checked_allocation(rest)?, checked_allocation(task)?))
}

/// An equal submission. If it is a task's, and asks for the same resources as its array, it shares the array's.
pub(super) fn sharing_with_array(ledger: &Ledger, mut submission: Arc<Submission>) -> Arc<Submission> {
    let array = submission.request.options.task.and_then(|task| ledger.allocation(task.array));
    if let Some(shared) =
        array.map(|array| &array.request().resources).filter(|it| **it == submission.request.resources)
    {
        Arc::make_mut(&mut Arc::make_mut(&mut submission).request).resources = shared.clone();
    }
    submission
}

/// Ends the waiting tasks from `first` to `last`, at a cost that depends on their runs and not on their number.
pub(super) fn skip_tasks(progress: &mut ArrayProgress, first: u32, last: u32) {
    progress.waiting.runs_within(first, last).for_each(|(first, last)| progress.skipped.insert_run(first, last));
    progress.waiting.remove_run(first, last);
}

/// Brings the progress of each affected array up to date, and ends an array that has no task left.
///
/// This waits for the commit, because a task that has ended may be queued again later in the same entry.
pub(super) fn update_arrays(log: &mut UndoLog) -> Result<(), ApplyError> {
    let mut arrays = BTreeMap::new();
    for changed in log.changed_allocations().into_iter().filter_map(|id| log.ledger.allocation(id)) {
        let task = changed.request().options.task;
        let array = log.ledger.allocation(task.map_or(changed.id, |task| task.array));
        let Some(array) = array.filter(|array| array.progress.is_some() && array.is_live()) else { continue };
        let record = arrays.entry(array.id).or_insert_with(|| AllocationRecord::clone(array));
        if let (Some(task), Some(progress)) = (task, &mut record.progress) {
            record_task_phase(progress, task.index, &changed.phase);
        }
    }
    for (id, mut record) in arrays {
        if let Some(progress) = &record.progress
            && progress.waiting.is_empty()
            && log.ledger.live_task_count(id) == 0
        {
            record.phase = Phase::Ended { at: log.ledger.header.time, outcome: progress.outcome(), run: None };
            record.held = None;
        }
        let stored: &AllocationRecord = log.ledger.live(id)?;
        if record != *stored {
            record.version += 1;
            log.put_allocation(checked_allocation(record)?);
        }
    }
    Ok(())
}

fn record_task_phase(progress: &mut ArrayProgress, index: u32, phase: &Phase) {
    progress.succeeded.remove(index);
    progress.failed.remove(index);
    progress.skipped.remove(index);
    match phase {
        Phase::Ended { outcome, .. } if outcome.end_state == EndState::Completed => progress.succeeded.insert(index),
        Phase::Ended { .. } => progress.failed.insert(index),
        _ => {}
    }
}
