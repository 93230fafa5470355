//! What Berth's own commands and the Slurm commands both need.
//!
//! A command opens a [`connection`], builds its request with [`submit`], and may then [`follow`] the allocation or
//! stay with it in the [`foreground`]. It prints through [`terminal`], and ends with a [`failure::Failure`] if it fails.

pub mod allocation;
pub mod connection;
pub mod failure;
pub mod files;
pub mod follow;
pub mod foreground;
pub mod global_flags;
pub mod interrupts;
pub mod out_of_service;
pub mod submit;
pub mod terminal;
pub mod text;
