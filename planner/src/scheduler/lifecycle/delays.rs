//! Records why a booking could not start on time, and ends one whose fixed window has passed.

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, ExceptionCause, FitError, Fleet, Outcome, Time, Transaction,
};

use super::stop::stop;
use crate::scheduler::sessions::NodeSessions;

/// From this time on, a booking can no longer start in its window.
pub fn start_cutoff(booked: &Allocation) -> Option<Time> {
    let placement = booked.placement()?;
    Some(if booked.submission.kind.is_job() { placement.work_end() } else { placement.window.end })
}

pub fn fail_missed_window(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    cause: ExceptionCause,
) -> Result<(), ApplyError> {
    waive_promise_once(transaction, id, cause)?;
    let reason = format!("its window passed before it could start, because of {cause}");
    stop(transaction, sessions, id, Outcome::new(EndState::Failed, reason))
}

/// A fixed window keeps its promise on record, so one exception covers all of its delay.
pub fn waive_promise_once(
    transaction: &mut Transaction,
    id: AllocationId,
    cause: ExceptionCause,
) -> Result<(), ApplyError> {
    if transaction.ledger().live(id)?.exceptions.is_empty() {
        transaction.update(id, Action::WaivePromise(cause))?;
    }
    Ok(())
}

/// The cause to record when a booking no longer fits its node.
pub fn cause_of_unfit(fleet: &Fleet, unfit: &FitError) -> ExceptionCause {
    match unfit {
        FitError::DrainedNode(_) | FitError::NoAccess(_) => ExceptionCause::OperatorOrder,
        FitError::GpuOutOfService { node, gpu, .. }
            if fleet.node(node.as_str()).is_some_and(|node| node.condition.gpu_drains.contains_key(gpu)) =>
        {
            ExceptionCause::OperatorOrder
        }
        FitError::StrayWork(_) => ExceptionCause::LateHandover,
        _ => ExceptionCause::LostHardware,
    }
}
