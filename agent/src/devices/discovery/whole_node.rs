//! Puts a machine's cores, memory and GPUs together into one description.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use berth_ledger::{BitSet, NodeName, NodeSpec};
use sysinfo::System;

use super::device::{Device, GpuFault, ScanTarget};
use super::gpu_scan::GpuScan;
use super::nvml_thread::NvmlThread;
use super::{cores, memory};
use crate::Error;

#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    /// The node, named after the host.
    pub spec: NodeSpec,
    /// The NUMA nodes whose memory jobs may use.
    pub numa_nodes: BTreeSet<u32>,
    /// More about each of the spec's GPUs, in the same order.
    pub devices: Vec<Device>,
    pub driver_version: Option<String>,
    /// Why the GPUs cannot be listed.
    pub driver_fault: Option<String>,
    pub gpu_faults: Vec<GpuFault>,
}

/// With a `sysroot`, cores and memory come from that tree, and NVML is loaded only if a library is named.
pub fn discover(sysroot: Option<&Path>, nvml_library: Option<&Path>) -> Result<Discovery, Error> {
    let name = System::host_name().map_err(Error::system("read the host's name"))?.parse().map_err(Error::HostName)?;
    let target = ScanTarget { root: sysroot.unwrap_or(Path::new("/")).into(), node: without_gpus(name, sysroot)? };
    let driver = (sysroot.is_none() || nvml_library.is_some()).then(|| NvmlThread::start(nvml_library)).transpose()?;
    let scan = GpuScan::run(driver.as_ref(), &target);
    let (spec, numa_nodes) = (validated(scan.node_with_gpus(&target.node))?, memory::usable_nodes(&target.root)?);
    let GpuScan { devices, faults: gpu_faults, driver_version, driver_fault, .. } = scan;
    Ok(Discovery { spec, numa_nodes, devices, driver_version, driver_fault, gpu_faults })
}

pub fn without_gpus(name: NodeName, sysroot: Option<&Path>) -> Result<NodeSpec, Error> {
    let topology = Arc::new(cores::topology(sysroot)?);
    let memory_mib = memory::usable_mib(sysroot)?;
    Ok(NodeSpec {
        name,
        topology,
        reserved_cores: BitSet::default(),
        memory_mib,
        gpus: Vec::new(),
        links: Default::default(),
        partitions: BTreeSet::new(),
        features: BTreeSet::new(),
        rack: None,
        simulated: false,
    })
}

pub fn validated(spec: NodeSpec) -> Result<NodeSpec, Error> {
    match spec.validate() {
        Ok(()) => Ok(spec),
        Err(cause) => Err(Error::BadNode { name: spec.name, cause }),
    }
}
