//! The progress of a job array's tasks.

use crate::base::IndexSet;
use crate::model::run::{EndState, Outcome};

/// An array is one record. A task leaves it, under an id of its own, when it is booked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayProgress {
    /// Still part of this record.
    pub waiting: IndexSet,
    pub succeeded: IndexSet,
    pub failed: IndexSet,
    /// Why it was stopped. It ends so once its last task has.
    pub stopped: Option<Outcome>,
}

impl ArrayProgress {
    pub(crate) fn outcome(&self) -> Outcome {
        self.stopped.clone().unwrap_or_else(|| match (self.failed.len(), self.succeeded.len()) {
            (0, _) => Outcome::new(EndState::Completed, ""),
            (failed, others) => {
                Outcome::new(EndState::Failed, format!("{failed} of its {} tasks did not complete", failed + others))
            }
        })
    }
}
