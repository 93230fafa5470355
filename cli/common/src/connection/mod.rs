//! Finds the cluster, connects to it, and makes the calls that many commands share.

pub mod calls;
pub mod client_file;
pub mod dev_pointer;
pub mod known_members;
pub mod request_key;
pub mod session;
pub mod target;
