//! The lock files that give each GPU one holder at a time, across all agents of a host.

pub mod folder;
mod holder;
pub mod lock_file;

pub use holder::LockHolder;
pub use lock_file::GpuLock;
