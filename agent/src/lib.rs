//! The node agent. It finds the hardware, heartbeats to the leader, and runs what the leader orders.
//!
//! An order goes through the modules in this sequence:
//!
//! 1. [`session`] receives it in the reply to a heartbeat.
//! 2. [`reconciler`] decides what to record, launch and stop. `node` runs it on a thread, and performs its effects.
//! 3. `devices` locks the GPUs and proves that they are empty.
//! 4. `storage` records the attempt in the data folder, and `isolation` makes its cgroup.
//! 5. `exec` starts a supervisor process, which runs the tasks. It outlives the agent, and the two share only the
//!    attempt's folder.
//! 6. `io` streams the output to a controller.

mod daemon;
mod devices;
mod error;
mod exec;
mod io;
mod isolation;
mod job_socket;
mod login;
mod metrics;
mod node;
mod os;
pub mod reconciler;
pub mod session;
mod settings;
mod storage;
mod subprocess;
#[cfg(test)]
mod tests;

pub use daemon::run;
pub use devices::discovery::{Device, Discovery, GpuFault, MemoryKind, Vendor, discover};
pub use error::Error;
pub use exec::stop_jobs;
pub use login::{Adoption, adopt};
pub use settings::{GpuRules, NodeSource, RealNode, Scripts, Settings};
pub use storage::{is_running, known_controllers};
pub use subprocess::supervise;
