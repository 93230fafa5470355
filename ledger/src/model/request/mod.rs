//! What a user asks for.
//!
//! A new field goes in `resources` if it says which devices are needed, and in `options` otherwise. Each of those files
//! also holds the limits of its fields.

mod error;
mod layout;
mod log_paths;
mod nested;
mod node_count;
mod options;
mod resources;
mod spec;
mod submission;
mod task_capacity;
mod validate;

pub use error::{InvalidRequest, InvalidResources, NodeCountSource};
pub use layout::{Distribution, SocketOrder, TaskLayout};
pub use log_paths::{LogPathContext, LogPaths};
pub use nested::*;
pub use options::{
    Array, ArrayTask, Dependencies, Dependency, DependencyTarget, InvalidOptions, JobOptions, WarningSignal,
};
pub use resources::{Gpus, Memory, NodeRange, Resources};
pub use spec::{Request, RequestSpec, Start, TimeLimit};
pub use submission::{Kind, Submission};
pub use task_capacity::TaskCapacity;
