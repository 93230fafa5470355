//! Runs openraft: its network, the checks on every message, and the timers that Berth adds to it.

mod append_stream;
mod check_quorum;
mod election_pause;
mod handle;
pub mod integrity;
mod network;
mod peers;
pub mod purge;

pub use check_quorum::CheckQuorum;
pub use election_pause::ElectionPause;
pub use handle::Raft;
pub use network::Network;
pub use peers::{IdentifyError, Lane, Peers};
