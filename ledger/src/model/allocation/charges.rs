//! What an allocation counts for against its payers' caps and shares.

use super::phase::Phase;
use super::record::AllocationRecord;
use crate::model::placement::Placement;

impl AllocationRecord {
    /// A job inside a reservation is paid for with the reservation.
    pub(crate) fn charged_placement(&self) -> Option<&Placement> {
        self.placement().filter(|_| self.request().options.within.is_none()).map(AsRef::as_ref)
    }

    /// The GPUs that it keeps from others, in thousandths.
    pub fn charged_milli_gpus(&self) -> u64 {
        self.charged_placement().map_or(0, Placement::kept_milli_gpus)
    }

    /// For an array, the tasks that have not left it.
    pub fn waiting_jobs(&self) -> u64 {
        match &self.progress {
            Some(progress) if self.is_live() => progress.waiting.len(),
            _ => matches!(self.phase, Phase::Queued | Phase::Booked(_)).into(),
        }
    }

    /// A task's are its array's.
    pub fn own_work_bytes(&self) -> u64 {
        if self.request().options.task.is_some() { 0 } else { self.submission.work_bytes.into() }
    }
}
