//! NVIDIA's GPUs, their MIG instances and the links between them, from NVML.

mod gpus;
mod links;
mod mig;
mod query;

#[cfg(test)]
pub use gpus::short_type;
pub use gpus::{fingerprint, list};
