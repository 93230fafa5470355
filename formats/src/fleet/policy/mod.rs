//! The `[policy]` table: read from a file, and written back.

mod read;
mod reader;
mod sharing;
mod tables;
mod write;

pub use read::parse_policy;
pub(super) use read::read;
pub(super) use tables::PolicyTable;
pub use write::{PolicyChange, policy_changes, policy_text, policy_tree};
