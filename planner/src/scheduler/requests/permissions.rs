//! What a writer may do to an allocation, and how the ledger records who did it.

use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, EndState, Ledger, Outcome};

use crate::error::{PolicyError, SchedulerError};
use crate::scheduler::idempotency::WriteContext;

/// The live allocation, if the writer owns it or is an operator.
pub(super) fn find_manageable(
    ledger: &Ledger,
    write: &WriteContext,
    id: AllocationId,
) -> Result<Arc<Allocation>, SchedulerError> {
    let allocation = ledger.allocation(id).ok_or(SchedulerError::NotLive(id))?;
    write.check_may_manage(allocation)?;
    Ok(allocation.clone())
}

/// A nice value below zero jumps the line, so only an operator may lower it that far.
pub(super) fn check_may_set_nice(write: &WriteContext, new: i32, old: i32) -> Result<(), PolicyError> {
    if new < old.min(0) && !write.is_operator {
        return Err(PolicyError::NegativeNice);
    }
    Ok(())
}

/// An outcome whose reason reads like "cancelled by ana". `verb` says what the writer did.
pub(super) fn ordered_outcome(ledger: &Ledger, write: &WriteContext, end_state: EndState, verb: &str) -> Outcome {
    Outcome { ordered_in: ledger.header().epoch, ..Outcome::new(end_state, format!("{verb} by {}", write.user)) }
}
