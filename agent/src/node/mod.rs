//! Runs the reconciler against the real machine. It has a thread of its own, so that no disk write delays a heartbeat.

mod event;
mod handle;
pub mod health_check;
pub mod inventory;
mod leftovers;
mod lock_requests;
mod login_socket;
mod machine;
mod pruning;
mod run_loop;
mod usage;

pub use handle::ReconcilerHandle;
pub use run_loop::start;
