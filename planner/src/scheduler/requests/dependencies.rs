//! Checks the dependencies that a request names.

use berth_ledger::{Allocation, AllocationId, Change, DependencyResult, Ledger, Submission, Transaction};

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
