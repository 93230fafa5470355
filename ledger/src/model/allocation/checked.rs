//! The allocation type whose constructor enforces G2.

use std::ops::Deref;
use std::sync::Arc;

use super::record::AllocationRecord;
use crate::model::completeness::InvalidPlacement;
use crate::model::request::Submission;

/// A record that holds either nothing or all that it asked for (G2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation(AllocationRecord);

impl Allocation {
    /// The only constructor: `apply` and every decoder go through it.
    pub fn new(record: AllocationRecord) -> Result<Self, InvalidPlacement> {
        record.request().resources.check_structure()?;
        if record.progress.is_some() != record.request().options.array.is_some()
            || record.progress.is_some() && record.placement().is_some()
        {
            return Err(InvalidPlacement::InconsistentArray);
        }
        if let Some(placement) = record.placement() {
            placement.check_complete(&record.submission.kind, record.request())?;
        }
        if let Some(run) = record.run()
            && (run.released.len() != run.placement.shares.len()
                || record.is_live() == run.unreleased_shares().next().is_none()
                || !run.steps.iter().all(|step| step.is_inside(&run.placement)))
        {
            return Err(InvalidPlacement::InconsistentRun);
        }
        Ok(Self(record))
    }

    /// Replaces the submission with an `equal` one that other allocations share.
    pub(crate) fn share_submission(&mut self, equal: Arc<Submission>) {
        self.0.submission = equal;
    }
}

impl Deref for Allocation {
    type Target = AllocationRecord;

    fn deref(&self) -> &AllocationRecord {
        &self.0
    }
}
