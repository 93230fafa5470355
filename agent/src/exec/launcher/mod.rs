//! The agent's side of a launch: the plan that a supervisor is given, and the start of its process.

mod config;
pub mod plan;
pub mod spawn;

pub use config::NodeConfig;
