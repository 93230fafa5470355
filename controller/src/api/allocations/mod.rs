//! `berth.v1.Allocations`. `rpc` has every call, and the other modules do their work.

mod cancel_matching;
mod create;
mod dependencies;
mod exec;
mod output;
mod plan;
mod requeue;
mod rpc;
mod step_defaults;
mod update;
mod watch;
