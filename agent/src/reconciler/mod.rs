//! The agent's decisions: what to record, launch, stop, report and forget.
//!
//! This module reads no clock and does no I/O. Times are since boot, and every effect goes through a [`Machine`].
//! To drive it, pass any new orders to [`Reconciler::apply_orders`], call [`Reconciler::reconcile`], and then send
//! [`Reconciler::status`] to the leader.

mod attempt;
mod machine;
mod quarantine;
mod reconcile;
mod record;
#[cfg(test)]
mod tests;

pub use attempt::{GATE_TIMEOUT, SUPERVISOR_TIMEOUT};
pub use machine::{GpuFaults, Instruction, LockOwner, LockRequester, Machine, SupervisorState};
pub use quarantine::PROBE_INTERVAL;
pub use reconcile::{NodeStatus, Reconciler};
pub use record::{AttemptKey, AttemptRecord, OrdersVersion, never_ran};
