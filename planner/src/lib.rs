//! All that the leader decides: where and when a request runs, and what to do when things go wrong.
//!
//! It reads no clock and does no I/O. Its decisions are ledger entries, which `apply` checks again on every replica.

mod access;
mod admission;
mod clock;
mod explain;
mod forecast;
mod gpu_caps;
mod nested;
pub mod offline;
mod placement;
mod placer;
mod rejection;
pub mod replay;
mod reserved_time;
mod restraint;
mod scheduler;
mod step_layout;

pub use admission::SubmissionDraft;
pub use clock::{CLOCK_TOLERANCE, ClockReading, ClockSample, MajorityUtc};
pub use explain::explain;
pub use forecast::{Alternative, alternatives, preview};
pub use nested::MatchedVertex;
pub use placement::{NeverFitsError, PlanContext, Search};
pub use rejection::SchedulerError;
pub use restraint::LimitViolation;
pub use scheduler::{
    AttemptReport, Ending, EndingCause, ExitReport, Inventory, LivenessTimeouts, NodeOperation, RequeueInput,
    RunRecord, Scheduler, WriteContext, WriteResult,
};
pub use step_layout::{StepGpus, StepLayout, StepNeeds};

#[cfg(test)]
mod tests;
