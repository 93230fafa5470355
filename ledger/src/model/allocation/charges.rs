//! What an allocation counts for against its payers' caps and shares.

use super::phase::Phase;
use super::record::AllocationRecord;
use crate::base::GpuAmount;
use crate::model::placement::Placement;

impl AllocationRecord {
    /// The placement that its payers are charged for. A job inside a reservation has none, because the reservation is
    /// charged.
    pub(crate) fn charged_placement(&self) -> Option<&Placement> {
        self.placement().filter(|_| self.request().options.within.is_none()).map(AsRef::as_ref)
    }

    /// The GPUs that it keeps from others.
    pub fn charged_gpus(&self) -> GpuAmount {
        self.charged_placement().map_or(GpuAmount::ZERO, Placement::kept_gpus)
    }

    /// How many waiting jobs it counts as. An array counts each task that has not been split from it.
    pub fn waiting_jobs(&self) -> u64 {
        match &self.progress {
            Some(progress) if self.is_live() => progress.waiting.len(),
            _ => matches!(self.phase, Phase::Queued | Phase::Booked(_)).into(),
        }
    }

    /// The size of its stored script, arguments and environment. A task uses those of its array, and so has none.
    pub fn own_work_bytes(&self) -> u64 {
        if self.request().options.task.is_some() { 0 } else { self.submission.work_bytes.into() }
    }

    /// What it counts for against the bound on its user's scripts: its own work, and its request's long lists.
    pub fn counted_bytes(&self) -> u64 {
        let request = self.request();
        self.own_work_bytes() + if request.options.task.is_some() { 0 } else { request.long_list_bytes() }
    }
}
