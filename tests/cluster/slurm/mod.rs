//! Slurm's commands, and how closely Berth's placements match Slurm's.

mod clients;
mod jobs;
mod listings;
mod recorded_placements;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/slurm");
