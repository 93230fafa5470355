//! Why the leader turns a caller down.

pub mod scheduler;
