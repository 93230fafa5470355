//! Parsers for what people write: Slurm's flags and batch scripts, Flux's formats, times, hostlists,
//! fleet files and job traces.
//!
//! This crate reads no clock and does no I/O. Every error is one line that names the cause and the place.

pub mod encoding;
pub mod fleet;
pub mod flux;
mod gpu_uuid;
pub mod hostlist;
pub mod idset;
pub mod options;
pub mod script;
pub mod settings;
pub mod slurm;
mod text;
pub mod time;
pub mod trace;

pub use text::InvalidValue;

#[cfg(test)]
mod tests;
