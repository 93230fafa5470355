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
        let is_array = record.request().options.array.is_some();
        if record.progress.is_some() != is_array || is_array && record.placement().is_some() {
            return Err(InvalidPlacement::InconsistentArray);
        }
        if let Some(placement) = record.placement() {
            placement.check_complete(&record.submission.kind, record.request())?;
        }
        if let Some(run) = record.run() {
            let has_unreleased_share = run.unreleased_shares().next().is_some();
            let is_consistent = run.released.len() == run.placement.shares.len()
                && record.is_live() == has_unreleased_share
                && run.steps.iter().all(|step| step.is_inside(&run.placement));
            if !is_consistent {
                return Err(InvalidPlacement::InconsistentRun);
            }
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
