//! All that the leader decides: where and when a request runs, and what to do when things go wrong.
//!
//! It reads no clock and does no I/O. Its decisions are ledger entries, which `apply` checks again on every replica.

mod admission;
mod error;
mod explain;
pub mod offline;
mod placement;
pub mod replay;
mod scheduler;
mod share;

pub use admission::SubmissionDraft;
pub use error::scheduler::SchedulerError;
pub use explain::explain;
pub use explain::preview::{Alternative, alternatives, preview};
pub use placement::nested::MatchedVertex;
pub use placement::step_layout::{StepGpus, StepLayout, StepNeeds};
pub use placement::{NeverFitsError, PlanContext, Search};
pub use scheduler::timekeeping::clock::{CLOCK_TOLERANCE, ClockReading, ClockSample, MajorityUtc};
pub use scheduler::{
    AttemptReport, Ending, EndingCause, ExitReport, Inventory, LivenessTimeouts, NodeOperation, RequeueInput,
    RunRecord, Scheduler, WriteContext, WriteResult,
};
pub use share::limits::LimitViolation;

#[cfg(test)]
mod tests;
