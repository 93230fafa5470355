//! The progress of a job array's tasks.

use crate::base::IndexSet;
use crate::model::run::{EndState, Outcome};

/// An array is one record. When a task is booked, it is split from the array and gets an id of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayProgress {
    /// The tasks that have not been split from the array.
    pub waiting: IndexSet,
    pub succeeded: IndexSet,
    pub failed: IndexSet,
    /// Set if the array was stopped. It ends with this outcome once its last task has ended.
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
