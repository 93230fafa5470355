//! Checks the dependencies that a request names.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationId, Change, Dependency, DependencyResult, Ledger, Submission, Transaction};

use crate::error::SchedulerError;

/// Copies the results of `ended` allocations into the ledger, and checks that each target exists or did exist.
pub(super) fn load_dependency_targets(
    transaction: &mut Transaction,
    submission: &Submission,
    ended: Vec<(AllocationId, DependencyResult)>,
) -> Result<(), SchedulerError> {
    for (id, result) in ended {
        if !is_known(transaction.ledger(), id) {
            transaction.apply(Change::SetDependencyResult(id, result))?;
        }
    }
    let ledger = transaction.ledger();
    for target in submission.request.options.dependencies.items.iter().filter_map(|dependency| dependency.target()) {
        if !is_known(ledger, target.id) {
            return Err(SchedulerError::UnknownTarget(target.id));
        }
        if let Some(index) = target.index
            && ledger.allocation(target.id).is_some_and(|array| !has_task(array, index))
        {
            return Err(SchedulerError::UnknownTask { array: target.id, index });
        }
    }
    Ok(())
}

fn is_known(ledger: &Ledger, id: AllocationId) -> bool {
    ledger.allocation(id).is_some() || ledger.dependency_result(id).is_some()
}

/// Whether it is an array with this index among its tasks.
pub(super) fn has_task(allocation: &Allocation, index: u32) -> bool {
    allocation.request().options.array.as_ref().is_some_and(|array| array.indices.contains(index))
}

/// A new job can wait only for older ones, so only an update could close a circle.
pub(super) fn waits_for_itself(ledger: &Ledger, id: AllocationId) -> bool {
    let (mut pending, mut seen) = (awaited_by(ledger, id), BTreeSet::new());
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(awaited_by(ledger, next));
        }
    }
    seen.contains(&id)
}

/// To wait for a whole array is also to wait for the tasks that have left it.
fn awaited_by(ledger: &Ledger, id: AllocationId) -> Vec<AllocationId> {
    let Some(waiting) = ledger.allocation(id).filter(|job| job.attempt == 0) else { return Vec::new() };
    let with_tasks = |array| ledger.tasks_of(array).map(|(_, task)| task).chain([array]);
    let awaited = |dependency: &Dependency| match dependency.target() {
        // A singleton waits for the older jobs of its name.
        None => {
            let older = ledger.jobs_with_same_name(&waiting.submission).take_while(|&other| other < id);
            older.flat_map(with_tasks).collect()
        }
        Some(target) if let Some(index) = target.index => vec![ledger.task(target.id, index).unwrap_or(target.id)],
        Some(target) => Vec::from_iter(with_tasks(target.id)),
    };
    waiting.request().options.dependencies.items.iter().flat_map(awaited).collect()
}
