//! One attempt, from its first orders to its release.
//!
//! `orders` takes in what the leader wants, `start` launches it, and `watch` follows its supervisor to the end.

mod conflict;
mod orders;
mod persistence;
mod start;
mod state;
mod update;
mod watch;

pub use conflict::DeviceConflict;
pub use start::GATE_TIMEOUT;
pub use state::Attempt;
pub use watch::SUPERVISOR_TIMEOUT;
