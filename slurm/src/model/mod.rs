//! Describes Berth's allocations and nodes in Slurm's terms.

pub mod all_partition;
pub mod fleet;
pub mod job;
pub mod selection;
pub mod step;
