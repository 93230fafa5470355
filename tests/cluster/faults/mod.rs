//! Fault injection into real processes, in the style of Jepsen.
//!
//! The `testbed` is a cluster that can be broken, and the `nemesis` injects faults into it. The `workload` makes calls
//! and records them as a `history`, which the `checker` then reads. The `locking_jobs` check on the nodes that no GPU
//! is shared. The other files are tests.

mod checker;
mod clocks;
mod history;
mod locking_jobs;
mod measurements;
mod membership;
mod nemesis;
mod network;
#[cfg(feature = "planted-faults")]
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
