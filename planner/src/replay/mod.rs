//! Runs a list of jobs through the real scheduler and `apply`, from event to event, on a fleet that never fails.

mod agents;
mod driver;
mod job;
mod summary;

#[cfg(test)]
pub(crate) use driver::REPLAY_START;
pub use driver::{Replay, ReplayError};
pub use job::{Capacity, Job, JobResult, JobRun};
pub use summary::{Summary, Utilisation};
