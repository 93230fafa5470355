//! Runs a job or a step in the foreground, as `run`, `exec` and `srun` do: the command stays until the work ends,
//! and cancels the work if the user interrupts it or goes away.

mod cancel_guard;
pub mod hangup;
pub mod job;
pub mod outcome;
pub mod step;
pub mod wait;
