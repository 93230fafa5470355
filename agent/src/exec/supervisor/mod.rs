//! The supervisor: one process for each attempt, which holds its GPU locks and keeps its deadline without the agent.
//!
//! It forks a step runner for each step. Both are subreapers, so every process of a job has a known step however it
//! detaches, and each of the two cleans up if the other is killed. Whatever may block on a user's files or on the
//! user database is left to the step runners.

mod event_loop;
mod lifecycle;
mod warning;

pub use lifecycle::run;
