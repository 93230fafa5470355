//! Prints values and tables as Slurm does.

pub mod account_table;
pub mod listing;
pub mod notation;
