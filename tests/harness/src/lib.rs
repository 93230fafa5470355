//! Clusters of real `berth` processes on loopback, each in a folder of its own.

mod cli;
mod cluster;
mod daemon;
mod host;
pub mod http;
mod trust;
mod wait;

pub use cli::{Cli, CommandOutput};
pub use cluster::{Cluster, fleet};
pub use daemon::Daemon;
pub use host::{berth_binary, current_user, is_alive};
pub use trust::LOGIN_SOCKET;
pub use wait::{WAIT_TIMEOUT, eventually, wait_for};
