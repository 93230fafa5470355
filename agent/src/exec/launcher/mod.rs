//! The agent's side of a launch: the plan that a supervisor is given, and the start of its process.

mod config;
mod plan;
mod spawn;

pub use config::NodeConfig;
pub use spawn::launch;
