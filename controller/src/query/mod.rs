//! Turns committed state into what callers read.

pub mod audit;
pub mod filter;
pub mod times;
