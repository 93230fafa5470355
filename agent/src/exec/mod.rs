//! The processes that run a job.

pub mod hooks;
pub mod launcher;
pub mod protocol;
pub mod site_script;
pub mod step;
pub mod supervisor;
