//! Builds the requests of `sbatch`, `srun` and `salloc`.

pub mod step_request;
pub mod submission;
