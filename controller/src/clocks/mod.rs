//! Where a controller gets the time from.

mod leader_clock;
mod peers;
mod system;

pub use leader_clock::LeaderClock;
pub use peers::PeerClocks;
pub use system::{is_synchronised, monotonic, random, utc};
