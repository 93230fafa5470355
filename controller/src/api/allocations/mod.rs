//! `berth.v1.Allocations`. `rpc` has every call, and the other modules do their work.

mod create;
mod dependencies;
mod exec;
mod list;
mod output;
mod requeue;
mod rpc;
mod update;
mod watch;
