//! Places a nested request: a tree of resources, as a Flux jobspec describes one.
//!
//! 1. `query` holds the request, with an `outline` of what it needs of a fleet.
//! 2. `never_fits` checks it against the idle fleet. If that fails, `advice` says what would fit.
//! 3. `sweep` moves through time, and calls `try_match` whenever enough may be free.
//! 4. For each try, `build` lays out what is free as a `tree`, and `matcher` picks from that in the order of `ranking`
//!    and `affinity`.
//! 5. `holdings` turns the picks into shares and claims, and `seats` puts the tasks on them.

mod advice;
mod affinity;
mod build;
mod error;
mod holdings;
mod matcher;
mod never_fits;
mod outline;
mod query;
mod ranking;
mod search;
mod seats;
mod sweep;
mod tree;
mod try_match;

pub(super) use advice::what_would_fit;
pub use holdings::MatchedVertex;
pub(crate) use search::NestedSearch;
