//! Runs the leader in a controller.

pub mod commit_loop;
pub mod scheduler_loop;
pub mod session_links;
