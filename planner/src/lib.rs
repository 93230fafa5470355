//! All that the leader decides: where and when a request runs, and what to do when things go wrong.
//!
//! It reads no clock and does no I/O. Its decisions are ledger entries, which `apply` checks again on every replica.
//!
//! Each folder imports only from those above it in this list:
//!
//! - `share` has the rules for sharing the fleet: access, caps, bounds and fair-share order.
//! - `placement` finds where and when one request fits.
//! - `error` has the reasons for turning a caller down.
//! - `admission` judges a request by the policy.
//! - `scheduler` makes the entries. `scheduler/requests/submit.rs` shows a new request's way through all of these.
//! - `explain` says why an allocation waits, and what a request would become.
//! - `offline` and `replay` plan against a described fleet, with no cluster running.

mod admission;
mod bisect;
mod error;
mod explain;
pub mod offline;
mod placement;
pub mod replay;
mod reservation;
mod scheduler;
mod share;
mod wording;

pub use admission::SubmissionDraft;
pub use error::{
    ClosedPartition, ExecError, ExtendError, ExtendObstacle, Immovable, PolicyError, RequeueError, ReservationFitError,
    SchedulerError, StateError, UnfinishedError,
};
pub use explain::{Alternative, alternatives, explain, explain_without_search, preview};
pub use placement::{
    MatchedVertex, NeverFitsError, PlanContext, Search, StepGpus, StepLayout, StepLayoutError, StepNeeds,
};
pub use scheduler::{
    Absence, AttemptReport, CLOCK_TOLERANCE, ClockReading, ClockSample, Ending, EndingCause, ExitReport, Inventory,
    LivenessTimeouts, MajorityUtc, NewEnd, NodeOperation, Progress, RequeueInput, RunRecord, Scheduler, TURN_BUDGET,
    Task, WriteContext, WriteResult,
};
pub use share::LimitViolation;
pub use wording::{DisplayId, UnmeetableDependency};

#[cfg(test)]
mod tests;
