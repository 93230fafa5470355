//! The allocation type whose constructor enforces G2.

use std::ops::Deref;
use std::sync::Arc;

use super::record::AllocationRecord;
use crate::model::completeness::InvalidPlacement;
use crate::model::request::Submission;
use crate::model::run::Step;
use crate::work::{self, Work};

/// A record that holds either nothing or all that it asked for (G2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation(AllocationRecord);

impl Allocation {
    /// `apply` and every decoder go through this, or through [`changed_to`](Self::changed_to).
    pub fn new(record: AllocationRecord) -> Result<Self, InvalidPlacement> {
        Self::checked(record, None)
    }

    /// Like [`new`](Self::new), but it does not check again the parts that `record` shares with this version.
    pub(crate) fn changed_to(&self, record: AllocationRecord) -> Result<Self, InvalidPlacement> {
        Self::checked(record, Some(self))
    }

    fn checked(record: AllocationRecord, earlier: Option<&Self>) -> Result<Self, InvalidPlacement> {
        let same_request = earlier.filter(|earlier| Arc::ptr_eq(&earlier.submission, &record.submission));
        if same_request.is_none() {
            record.request().resources.check_structure()?;
        }
        let is_array = record.request().options.array.is_some();
        if record.progress.is_some() != is_array || is_array && record.placement().is_some() {
            return Err(InvalidPlacement::InconsistentArray);
        }
        let Some(placement) = record.placement() else { return Ok(Self(record)) };
        let same_placement = same_request.filter(|it| it.placement().is_some_and(|it| Arc::ptr_eq(it, placement)));
        if same_placement.is_none() {
            work::count(Work::Lookup, placement.shares.len());
            placement.check_complete(&record.submission.kind, record.request())?;
        }
        if let Some(run) = record.run() {
            let checked = same_placement.and_then(|it| it.run()).map_or(&[][..], |it| &it.steps);
            // Steps are in order of their numbers.
            let was_checked = |step: &Arc<Step>| {
                checked
                    .binary_search_by_key(&step.number, |it| it.number)
                    .is_ok_and(|at| Arc::ptr_eq(&checked[at], step))
            };
            let is_consistent = run.released.share_count() == placement.shares.len()
                && record.is_live() != run.released.all()
                && run.steps.iter().all(|step| was_checked(step) || step.is_inside(placement));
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
