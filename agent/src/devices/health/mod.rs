//! The state of a real node's GPUs: which processes are on them, how busy they are, and whether they have failed.

mod amd;
mod gpu_health;
mod latches;
mod nvidia;
pub mod occupants;
mod reading;

pub use gpu_health::GpuHealth;
pub use reading::Severity;
