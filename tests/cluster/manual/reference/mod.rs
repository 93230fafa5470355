//! Generates the pages of `docs/reference` from the code, and fails if one is stale. `make docs` rewrites them.

mod alerts;
mod commands;
mod grpc;
mod help;
pub mod metrics;
mod settings;
mod slurm_flags;
mod table;
