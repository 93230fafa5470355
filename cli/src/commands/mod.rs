//! The commands that users and operators type: each has its flags and what it does.

pub mod alloc;
mod attend;
pub mod audit;
pub mod cancel;
pub mod cluster;
pub mod discover;
pub mod exec;
mod filter;
pub mod fleet;
pub mod logs;
pub mod plan;
pub mod query;
pub mod run;
pub mod submit;
