//! The agent's side of the heartbeat protocol, with no clock, I/O or async. Every time is given as time since boot.
//!
//! The real agent drives it over gRPC, and the simulator drives the same code over a simulated network:
//!
//! 1. [`LeaderSearch::next`] says which controller to dial, and how long to wait first.
//! 2. A new [`Session`] sends a [`heartbeat`](Session::heartbeat) at once, whenever the node's status changes, and
//!    whenever [`poll`](Session::poll) says that one is due.
//! 3. [`Session::on_reply`] turns each reply into [`Action`]s for the caller to perform.
//! 4. When the session ends, [`Recovery::after`] says whether to go on, and [`LeaderSearch::on_session_end`] prepares
//!    the next try.

mod heartbeat;
mod leader_search;
mod recovery;
#[cfg(test)]
mod tests;
mod timer;

pub use heartbeat::{Action, KnownCluster, NodeSnapshot, Session};
pub use leader_search::LeaderSearch;
pub use recovery::{Recovery, SessionError};
