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
    /// Tasks that were cancelled in long runs, without being split from the array. Users see them among the failed.
    pub skipped: IndexSet,
    /// Set if the array was stopped. It ends with this outcome once its last task has ended.
    pub stopped: Option<Outcome>,
}

impl ArrayProgress {
    pub fn ended_count(&self) -> u64 {
        self.succeeded.len() + self.failed.len() + self.skipped.len()
    }

    /// The lowest index from `from` on whose task has ended.
    pub(crate) fn first_ended_from(&self, from: u32) -> Option<u32> {
        [&self.succeeded, &self.failed, &self.skipped].into_iter().filter_map(|set| set.first_from(from)).min()
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.stopped.clone().unwrap_or_else(|| match (self.failed.len() + self.skipped.len(), self.succeeded.len()) {
            (0, _) => Outcome::new(EndState::Completed, ""),
            (failed, others) => {
                Outcome::new(EndState::Failed, format!("{failed} of its {} tasks did not complete", failed + others))
            }
        })
    }
}
