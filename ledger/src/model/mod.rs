//! The values that the ledger stores, and the checks that need only those values.
//!
//! In the order in which they build on each other: `fleet`, `policy`, `request`, `placement`, `completeness`, `run`,
//! `allocation`, and `change`, which is what the log carries.

pub mod allocation;
pub mod change;
pub mod completeness;
pub mod fleet;
pub mod header;
pub mod keys;
pub mod placement;
pub mod policy;
pub mod request;
pub mod run;
