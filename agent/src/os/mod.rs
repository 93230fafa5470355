//! Thin wrappers over Linux: clocks, files, users and processes. Nothing here knows of jobs.

pub mod account;
pub mod clock;
pub mod device_numbers;
pub mod disk;
pub mod files;
pub mod frames;
pub mod inheritance;
pub mod processes;
pub mod threads;
