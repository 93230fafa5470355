//! Splits tasks from job arrays.

use std::sync::Arc;

use super::completeness::checked_allocation;
use crate::base::AllocationId;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord};
use crate::model::request::Submission;

/// The array without one task, and that task as a job of its own.
pub(super) fn split_array_task(
    array: &Allocation,
    index: u32,
    id: AllocationId,
) -> Result<[Allocation; 2], ApplyError> {
    let mut rest = AllocationRecord { version: array.version + 1, ..AllocationRecord::clone(array) };
    let mut submission = Submission::clone(&array.submission);
    let terms = &mut Arc::make_mut(&mut submission.request).options;
    let waiting = rest.progress.as_mut().map(|progress| &mut progress.waiting).filter(|it| it.contains(index));
    let (waiting, all) = waiting.zip(terms.array.take()).ok_or(ApplyError::NoWaitingTask { array: array.id, index })?;
    waiting.remove(index);
    terms.task = all.task(array.id, index);
    (terms.dependencies, terms.hold) = Default::default();
    let task = AllocationRecord::queued(id, Arc::new(submission), array.submitted);
    Ok([checked_allocation(rest)?, checked_allocation(task)?])
}
