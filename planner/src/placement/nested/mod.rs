//! Places a nested request: a tree of resources, as a Flux jobspec describes one.
//!
//! 1. `query` holds the request, with the `requirements` that it puts on a fleet, and its `node_needs`.
//! 2. `feasibility` checks it against the idle fleet. If that fails, `advice` says what would fit.
//! 3. `earliest_start` moves through time, and calls `try_match` whenever the `supply` may be enough.
//! 4. For each try, `build_tree` lays out what is free as a `tree`, with each node's devices in `device_order`.
//!    `matcher` then picks from the tree as the `match_policy` prefers.
//! 5. `shares` turns the picks into shares and claims, and `task_layout` puts the tasks on them.

mod advice;
mod build_tree;
mod device_order;
mod earliest_start;
mod feasibility;
mod match_policy;
mod matcher;
mod node_needs;
mod query;
mod requirements;
mod search;
mod shares;
mod supply;
mod task_layout;
mod tree;
mod try_match;

pub(super) use advice::what_would_fit;
pub(crate) use search::NestedSearch;
pub use shares::MatchedVertex;
