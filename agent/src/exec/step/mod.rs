//! One step's tasks: starting them as their user, serving their input and output, and ending them.

pub mod as_user;
pub mod environment;
pub mod gpu_binding;
pub mod input;
pub mod output;
pub mod output_files;
pub mod stdio;
pub mod step_runner;
pub mod task_setup;
pub mod tasks;
