//! The simulated compute nodes. `drivers::agents` moves them.

mod host;
mod machine;
mod supervisor;

pub use host::GpuTrouble;
pub use machine::{Agent, Node};
pub use supervisor::{NodeEvent, Program};
