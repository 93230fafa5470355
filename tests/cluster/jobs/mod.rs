//! Running jobs from the command line.

mod bad_input;
mod interactive;
mod resources;
mod running;
