//! How the fleet is shared among users: access, caps and bounds.

pub mod access;
pub mod gpu_caps;
pub mod limits;
pub mod reserved_time;
