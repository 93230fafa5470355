//! Prints commands' results: as tables for people, and as JSON for programs.

pub mod allocation;
mod allocation_json;
pub mod calendar;
pub mod cluster;
mod csv;
pub mod fleet;
pub mod flux;
mod format;
pub mod history;
pub mod policy;
pub mod replay;
mod report;
mod request;
pub mod trust;
pub mod usage;

pub use self::format::{count, labelled_lines, memory, table};
pub use self::report::{Report, print};
