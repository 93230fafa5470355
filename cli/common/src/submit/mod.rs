//! Builds the request for a job or a step, and checks on this host what can be checked before it is sent.

pub mod assignments;
pub mod job_paths;
pub mod request;
