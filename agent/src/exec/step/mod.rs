//! One step's tasks: starting them as their user, serving their input and output, and ending them.

mod as_user;
mod environment;
mod gpu_binding;
mod input;
mod output;
mod output_files;
mod stdio;
mod step_runner;
mod stop_message;
mod task_setup;
mod tasks;

pub use step_runner::run_step;
