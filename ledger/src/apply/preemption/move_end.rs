//! Shortens the window of a preemptible job, or gives it the time back.

use std::sync::Arc;

use crate::apply::completeness::checked_allocation;
use crate::base::Time;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase};
use crate::state::Ledger;

/// Moves the end of a started preemptible job's window.
///
/// It may move sooner only if the job still gets its notice. It may move later only while the job's work has not been
/// told to stop, and only if the devices are free.
pub(crate) fn move_end(ledger: &Ledger, mut job: AllocationRecord, end: Time) -> Result<Allocation, ApplyError> {
    let now = ledger.header.time;
    let gets_its_notice = job.earliest_preempted_end(now).is_some_and(|earliest| earliest <= end);
    let is_stopping = job.outcome().is_some();
    let illegal = ApplyError::IllegalTransition { id: job.id, state: job.state(), action: "end at that time" };
    let (Phase::Running(run) | Phase::Releasing(run, _)) = &mut job.phase else { return Err(illegal) };
    if !gets_its_notice {
        return Err(illegal);
    }
    if end > run.placement.window.end {
        let deadline = run.placement.work_end();
        if is_stopping || deadline <= now {
            return Err(illegal);
        }
        ledger.check_free_until(&run.placement, end)?;
        // A node may act on an old deadline before it hears of the new one, so the earliest that could matter is kept.
        let unconfirmed = run.earlier_deadline.filter(|&earlier| now < earlier + run.placement.margin);
        run.earlier_deadline = Some(unconfirmed.map_or(deadline, |earlier| earlier.min(deadline)));
    }
    Arc::make_mut(&mut run.placement).window.end = end;
    checked_allocation(job)
}
