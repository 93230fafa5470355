//! What this machine has.

pub mod cores;
mod driver;
mod gpus;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use berth_ledger::{BitSet, GpuUuid, NodeName, NodeSpec};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{Error, files};
pub use driver::Driver;
pub use gpus::{Survey, optional, survey};

#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    /// Named after the host.
    pub spec: NodeSpec,
    pub driver_version: Option<String>,
    /// Why the GPUs cannot be listed.
    pub driver_fault: Option<String>,
    pub gpu_faults: Vec<GpuFault>,
}

/// A GPU that cannot take work. Without a UUID it is not in the spec either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuFault {
    pub index: u32,
    pub uuid: Option<GpuUuid>,
    pub reason: String,
}

/// With a `sysroot`, cores and memory come from that tree, and NVML is loaded only if a library is named.
pub fn discover(sysroot: Option<&Path>, nvml_library: Option<&Path>) -> Result<Discovery, Error> {
    let name = System::host_name().map_err(Error::system("read the host's name"))?.parse().map_err(Error::HostName)?;
    let spec = without_gpus(name, sysroot)?;
    let driver = (sysroot.is_none() || nvml_library.is_some()).then(|| Driver::start(nvml_library)).transpose()?;
    let Survey { gpus, faults, driver_version, driver_fault } =
        survey(driver.as_ref(), sysroot.unwrap_or(Path::new("/")), &spec.topology);
    Ok(Discovery { spec: checked(NodeSpec { gpus, ..spec })?, driver_version, driver_fault, gpu_faults: faults })
}

pub fn without_gpus(name: NodeName, sysroot: Option<&Path>) -> Result<NodeSpec, Error> {
    let topology = Arc::new(cores::topology(sysroot)?);
    let memory_mib = match sysroot {
        Some(root) => memory_kib_in(root)? >> 10,
        None => memory()?.total_memory() >> 20,
    };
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

pub fn checked(spec: NodeSpec) -> Result<NodeSpec, Error> {
    match spec.validate() {
        Ok(()) => Ok(spec),
        Err(cause) => Err(Error::BadNode { name: spec.name, cause }),
    }
}

pub fn memory() -> Result<System, Error> {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(ram).map_err(Error::system("read this machine's memory"))
}

/// A copy of `/sys` without `/proc` still has the total of each NUMA node.
fn memory_kib_in(root: &Path) -> Result<u64, Error> {
    let total = |path: &Path| -> Option<u64> {
        fs::read_to_string(path).ok()?.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()
    };
    let meminfo = root.join("proc/meminfo");
    let nodes = files::entries(&root.join("sys/devices/system/node"))?;
    let by_node = || nodes.iter().filter_map(|node| total(&node.join("meminfo"))).reduce(u64::saturating_add);
    let missing = || Error::at("read", &meminfo)(std::io::Error::other("it is missing, or has no MemTotal"));
    total(&meminfo).or_else(by_node).ok_or_else(missing)
}
