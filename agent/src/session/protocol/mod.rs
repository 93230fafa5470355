//! The agent's side of the heartbeat protocol, with no clock, I/O or async. Every time is given as time since boot.
//!
//! The real agent drives it over gRPC, and the simulator drives the same code over a simulated network:
//!
//! 1. [`ControllerSearch::next`] says which controller to dial, and how long to wait first.
//! 2. A new [`Session`] sends a [`heartbeat`](Session::heartbeat) at once, whenever the node's status changes, and
//!    whenever [`poll`](Session::poll) says that one is due.
//! 3. [`Session::on_reply`] turns each reply into [`Action`]s for the caller to perform.
//! 4. When the session ends, [`Recovery::after`] says whether to go on, and [`ControllerSearch::on_session_end`] prepares
//!    the next try.

mod controller_search;
mod heartbeat;
mod recovery;
#[cfg(test)]
mod tests;
mod timer;

pub use controller_search::ControllerSearch;
pub use heartbeat::{Action, KnownCluster, NodeSnapshot, Session};
pub use recovery::{Recovery, SessionError};
