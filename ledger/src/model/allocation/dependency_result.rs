//! What the ledger keeps of an ended allocation for the jobs that depend on it.

use super::phase::Phase;
use super::record::AllocationRecord;
use crate::base::{IndexSet, Time};
use crate::model::run::EndState;

/// How an allocation ended. It is kept for as long as a live job depends on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DependencyResult {
    /// When it started or, if it never did, ended.
    pub began: Time,
    pub end_state: EndState,
    /// For an array, the tasks that succeeded.
    pub succeeded: Option<IndexSet>,
}

impl DependencyResult {
    /// `None` if it has not ended.
    pub fn of(allocation: &AllocationRecord) -> Option<Self> {
        let Phase::Ended { at, outcome, run } = &allocation.phase else { return None };
        let succeeded = allocation.progress.as_ref().map(|progress| progress.succeeded.clone());
        Some(Self { began: run.as_ref().map_or(*at, |run| run.started), end_state: outcome.end_state, succeeded })
    }
}
