//! Fault runs on real processes.
//!
//! A `testbed` is a cluster that can be broken, a `workload` records what its clients saw, and the `nemesis` strikes the
//! faults. The `judge` reads the histories, and the `jobs` watch each other on the nodes.

mod checker;
mod clocks;
mod history;
mod locking_jobs;
mod measurements;
mod membership;
mod nemesis;
mod network;
mod planted;
mod power_cuts;
mod runs;
mod snapshots;
mod testbed;
mod workload;

fn number_from_env(variable: &str, default: u64) -> u64 {
    std::env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}
