//! The commands that users and operators type: each has its flags and what it does.

pub mod adopt;
pub mod alloc;
pub mod amend;
pub mod attach;
mod attend;
pub mod audit;
mod backup;
pub mod calendar;
pub mod cancel;
pub mod cluster;
pub mod discover;
pub mod exec;
mod filter;
pub mod fleet;
pub mod graph;
pub mod logs;
pub mod maintenance;
pub mod plan;
pub mod policy;
pub mod query;
pub mod replay;
pub mod requeue;
pub mod run;
pub mod submit;
pub mod survey;
pub mod usage;
pub mod why;
