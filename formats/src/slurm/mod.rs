//! What Slurm's commands take: their flags and variables, job ids, and format strings.

mod columns;
mod command_line;
mod gpu_bind;
pub mod import;
mod jobs;
pub(crate) mod table;
mod variables;

pub use columns::{Column, Format, Width};
pub use command_line::{CommandLine, CommandLineError, CommandLineParser};
pub use gpu_bind::parse_gpu_bind;
pub use jobs::{JobRef, STATES, StepRef, parse_past_time, parse_state};
pub use table::{Flag, Takes, Treatment, flag_reference};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Sbatch,
    Srun,
    Salloc,
    Squeue,
    Sacct,
    Scancel,
    Sinfo,
    Scontrol,
    Sacctmgr,
}

impl Command {
    pub const NAMED: [(&str, Self); 9] = [
        ("sbatch", Self::Sbatch),
        ("srun", Self::Srun),
        ("salloc", Self::Salloc),
        ("squeue", Self::Squeue),
        ("sacct", Self::Sacct),
        ("scancel", Self::Scancel),
        ("sinfo", Self::Sinfo),
        ("scontrol", Self::Scontrol),
        ("sacctmgr", Self::Sacctmgr),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    pub fn submits_jobs(self) -> bool {
        matches!(self, Self::Sbatch | Self::Srun | Self::Salloc)
    }

    pub fn flags(self) -> impl Iterator<Item = Flag> {
        table::flags(1 << self as u16)
    }
}
