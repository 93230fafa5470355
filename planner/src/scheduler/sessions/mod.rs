//! What this leader has heard from each node. None of it is in the log, and its times are monotonic.
//!
//! This part only listens and measures. `liveness` decides what follows for the ledger.

mod inventory;
mod node_sessions;
mod report;
mod session;
mod silence;
mod timeouts;

pub use inventory::Inventory;
pub(super) use node_sessions::NodeSessions;
pub use report::{AttemptReport, Ending, EndingCause, ExitReport, RunRecord};
pub use session::Absence;
pub(super) use session::{Session, SessionState};
pub use timeouts::LivenessTimeouts;
