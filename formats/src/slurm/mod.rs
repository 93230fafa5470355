//! What Slurm's commands take: their command lines and variables, job ids, format strings, and a site's configuration.

mod columns;
mod command_line;
mod flags;
mod getopt;
mod gpu_bind;
pub mod import;
mod jobs;
mod variables;

pub use columns::{Column, Format, FormatError, Width};
pub use command_line::{CommandLine, CommandLineError};
pub use flags::flag_reference;
pub use getopt::CommandLineParser;
pub use gpu_bind::parse_gpu_bind;
pub use jobs::{InvalidJobId, InvalidJobState, JobRef, STATES, StepRef, parse_past_time, parse_state};

pub use crate::options::commands::Command;
pub use crate::options::other_flags::{Flag, Takes, Treatment};
