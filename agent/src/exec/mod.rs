//! The processes that run a job.
//!
//! ```text
//! agent                   `launcher` writes a plan and starts the supervisor
//! └─ supervisor           one for each attempt; holds the GPU locks, keeps the deadline, runs the `hooks`
//!    └─ step runner       one for each `step`; owns the pipes and the terminal
//!       └─ tasks          the user's processes, and the only ones inside the job's cgroup
//! ```

pub mod hooks;
mod job;
pub mod launcher;
pub mod protocol;
mod signals;
pub mod site_script;
mod step;
mod stop_jobs;
pub mod supervisor;

pub use stop_jobs::stop_jobs;
