//! The commands that users and operators type. Each file has one command's flags and what it does.
//!
//! To add a command, write its file and list it in its folder's `mod.rs`.

pub mod admin;
pub mod fleet;
pub mod jobs;
pub mod manual;
pub mod planning;
