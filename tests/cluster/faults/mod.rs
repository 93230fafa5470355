//! Fault runs on real processes.
//!
//! A `rig` is a cluster that can be broken, a `workload` records what its clients saw, and the `nemesis` strikes the
//! faults. The `judge` reads the histories, and the `jobs` watch each other on the nodes.

mod clocks;
mod history;
mod jobs;
mod judge;
pub mod machine;
mod measurements;
mod nemesis;
mod network;
mod planted;
mod power;
mod regroup;
mod rig;
mod runs;
mod workload;

fn number_from(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}
