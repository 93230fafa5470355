//! Every flag that Berth knows, whether it comes from a command line, the environment or a script.
//!
//! A flag that describes a job is one row in `table/`. The row has all that there is to say about it: its names and
//! help, how its value is parsed and where that goes, its Slurm variables, and how it is shown again. To add such a
//! flag, copy a neighbouring row. Slurm's other flags, which a command acts on itself, ignores or refuses, are listed
//! in `other_flags.rs`.
//!
//! The text that a user gave is collected in [`JobFlags`], which merges the sources and then has each row apply its
//! value to a [`ResolvedJob`]. [`request_json`], [`request_facts`] and [`job_variables`] go the other way.

pub(crate) mod commands;
mod error;
mod job;
mod job_flags;
pub(crate) mod other_flags;
mod row;
mod show;
pub(crate) mod table;
pub(crate) mod values;

pub use error::FlagError;
pub use job::ResolvedJob;
pub use job_flags::{EmptyNodeFileError, JobFlags};
pub(crate) use row::OptionRow;
pub use show::{job_variables, request_facts, request_json};
pub use values::export::{Export, split_assignment};
pub use values::scheduling::{parse_signal, parse_target};
pub use values::words::parse_zero_or_one;
pub use values::{Unsupported, ValueError};
