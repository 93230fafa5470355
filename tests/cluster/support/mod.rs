//! What the tests of several folders share. `tests/harness` has what the benchmarks use too.

pub mod cgroups;
pub mod files;
pub mod host_faults;
pub mod prerequisites;
pub mod real_node;
pub mod sessions;
pub mod slurm;
pub mod stop_flag;
pub mod terminal;
