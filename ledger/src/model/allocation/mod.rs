//! An allocation: a request, and how far it has come.

mod array;
mod charges;
mod checked;
mod dependency_result;
mod explanation;
mod log_files;
mod phase;
mod preemption;
mod promise;
mod record;
mod tasks;

pub use array::ArrayProgress;
pub use checked::Allocation;
pub use dependency_result::DependencyResult;
pub use explanation::{Explanation, Obstacle, WaitFacts};
pub use phase::{Phase, State};
pub use promise::{ExceptionCause, Move, MoveCause, Promise, PromiseException};
pub use record::{AllocationRecord, JobHold};
pub use tasks::{Task, placed_tasks};
