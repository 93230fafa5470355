//! The lock files that give each GPU one holder at a time, across all agents of a host.

pub mod folder;
mod gpu_locks;
mod holder;
mod lock_file;

pub use gpu_locks::{GpuLocks, LockError};
pub use holder::LockHolder;
pub use lock_file::GpuLock;
