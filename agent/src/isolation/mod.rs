//! What the kernel enforces on a job: its cgroup, its device filter and its user's resource limits.

mod cgroup;
mod controls;
mod create_cgroup;
pub mod device_filter;
mod host;
mod mounts;
#[cfg(test)]
mod tests;
pub mod user_limits;

pub use cgroup::{Cgroup, CgroupEntry};
pub use controls::{CgroupLimits, Control};
pub use host::Isolation;
