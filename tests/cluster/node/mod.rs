//! What an agent does on its node: it confines jobs, watches the GPUs, and survives failures.

mod applications;
mod confinement;
mod failures;
mod gpus;
mod job_options;
mod measurements;
