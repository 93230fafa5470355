//! `berth.v1.Allocations`.

pub mod create;
pub mod list;
pub mod output;
pub mod requeue;
pub mod rpc;
pub mod update;
pub mod watch;
