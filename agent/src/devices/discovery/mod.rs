//! Finding what this machine has: cores and memory from sysfs, and GPUs from NVML or AMD's kernel driver.

mod all_vendors;
pub mod amd;
mod cores;
mod device;
mod gpu_scan;
pub mod id_sets;
pub mod memory;
mod nvidia;
mod nvml_thread;
pub mod pci;
#[cfg(test)]
mod tests;
mod whole_node;

pub use device::{Device, GpuFault, MemoryKind, ScanTarget, Vendor};
pub use gpu_scan::GpuScan;
pub use nvml_thread::{DriverError, Library, NvmlThread, optional};
pub use whole_node::{Discovery, discover, validated, without_gpus};
