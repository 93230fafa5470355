//! When a node is up, silent or lost.

pub mod clones;
pub mod describe;
pub mod lost_nodes;
