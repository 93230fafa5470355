//! Why the leader turns a caller down. Nothing changes when it does.
//!
//! [`SchedulerError`]'s variants are what gRPC callers can tell apart. The other types have the facts of each case.

mod policy;
mod scheduler;
mod state;

pub use policy::{ClosedPartition, PolicyError};
pub use scheduler::{ReservationFitError, SchedulerError, UnfinishedError};
pub use state::{ExecError, ExtendError, ExtendObstacle, Immovable, RequeueError, StateError};
