//! One bookable GPU, and where GPUs are looked for.

use std::path::PathBuf;

use berth_ledger::{Gpu, GpuUuid, NodeSpec};

use crate::os::device_numbers::DeviceNumber;

/// What can be booked as one GPU: a whole one, a MIG instance or a partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub gpu: Gpu,
    pub vendor: Vendor,
    /// Its PCI address, as sysfs writes it.
    pub pci: Option<String>,
    /// The nearest NUMA node that has CPUs.
    pub numa: Option<u32>,
    pub memory: MemoryKind,
    /// The device files that a job must be able to open to use it. Empty if they are unknown.
    pub numbers: Vec<DeviceNumber>,
}

impl Device {
    /// The whole GPU that it is, or is a part of.
    pub fn whole(&self) -> &GpuUuid {
        self.gpu.parent.as_ref().unwrap_or(&self.gpu.uuid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd {
        /// Its folder in KFD's topology.
        node: PathBuf,
        /// What `ROCR_VISIBLE_DEVICES` calls it where no GPU is hidden.
        runtime_name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryKind {
    Own,
    /// The kernel manages it as a NUMA node, so it may stay in use after a job.
    NumaNode,
    /// It has none but the host's.
    Host,
}

/// Where GPUs are looked for.
#[derive(Clone)]
pub struct ScanTarget {
    /// The folder that has `sys/` and `proc/`.
    pub root: PathBuf,
    /// The node, without its GPUs.
    pub node: NodeSpec,
}

/// A GPU that cannot take work. One whose UUID is unknown is not in the node's spec either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuFault {
    pub index: u32,
    pub uuid: Option<GpuUuid>,
    pub reason: String,
}
