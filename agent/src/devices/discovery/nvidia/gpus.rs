//! The whole GPUs that NVML lists.

use berth_ledger::{BitSet, Gpu, GpuUuid, NodeSpec};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::query::{Handle, QueryError};
use super::{links, mig};
use crate::devices::discovery::device::{Device, GpuFault, MemoryKind, ScanTarget, Vendor};
use crate::devices::discovery::gpu_scan::GpuScan;
use crate::devices::discovery::nvml_thread::optional;
use crate::devices::discovery::pci::{self, Locality};
use crate::os::device_numbers::NVIDIA_MAJOR;

/// Older drivers list processes wrongly or not at all, so a GPU could not be proven empty.
const OLDEST_DRIVER: [u32; 3] = [535, 104, 5];

/// A GPU that cannot be read becomes a fault in the scan, and does not keep the others from being listed.
pub fn list(nvml: &Nvml, target: &ScanTarget) -> Result<GpuScan, NvmlError> {
    let driver_version = nvml.sys_driver_version().ok();
    let driver_fault = driver_version.as_ref().filter(|version| is_too_old(version));
    let driver_fault = driver_fault.map(|old| format!("NVIDIA's driver is {old}, and Berth needs 535.104.05 or later"));
    let (mut scan, mut whole_gpus) = (GpuScan { driver_version, driver_fault, ..GpuScan::default() }, Vec::new());
    for position in 0..nvml.device_count()?.min(NodeSpec::MAX_GPUS) {
        let index = scan.next_index();
        let mut fault = |uuid, reason| scan.faults.push(GpuFault { index, uuid, reason });
        let (handle, mut device) = match identify(nvml, position, index) {
            Err(error) => {
                fault(None, error.to_string());
                continue;
            }
            Ok((_, device)) if scan.devices.iter().any(|listed| *listed.whole() == device.gpu.uuid) => {
                fault(None, format!("it has the UUID of another GPU, {}", device.gpu.uuid));
                continue;
            }
            Ok(found) => found,
        };
        match describe(&handle, &mut device, target).and_then(|()| mig::instances(&handle, &device, &target.root)) {
            Err(error) => {
                fault(Some(device.gpu.uuid.clone()), error.to_string());
                scan.devices.push(device);
                continue;
            }
            Ok(Some(instances)) if instances.is_empty() => fault(None, "MIG is on, and it has no instance".into()),
            Ok(Some(instances)) => scan.devices.extend(instances),
            Ok(None) => {
                scan.devices.push(device.clone());
                whole_gpus.push((handle, device.clone()));
            }
        }
        scan.readable.insert(device.gpu.uuid);
    }
    scan.links = links::between(&whole_gpus);
    Ok(scan)
}

pub fn fingerprint(nvml: &Nvml) -> Result<Vec<String>, NvmlError> {
    let names = |position| -> Result<String, NvmlError> {
        let whole = nvml.device_by_index(position)?;
        let instances = mig::handles(&whole)?.map(|all| all.iter().map(Handle::uuid).collect::<Result<Vec<_>, _>>());
        Ok(format!("{} {:?}", whole.uuid()?, instances.transpose()?))
    };
    let positions = 0..nvml.device_count()?.min(NodeSpec::MAX_GPUS);
    Ok(positions.map(|position| names(position).unwrap_or_else(|error| error.to_string())).collect())
}

fn is_too_old(version: &str) -> bool {
    let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
    numbers.is_ok_and(|numbers| numbers[..] < OLDEST_DRIVER[..])
}

/// Reads only the UUID and the type, which is enough to name a GPU whose other queries fail.
fn identify(nvml: &Nvml, position: u32, index: u32) -> Result<(Handle<'_>, Device), QueryError> {
    let handle = nvml.device_by_index(position)?;
    let (uuid, kind): (GpuUuid, _) = (handle.uuid()?.parse()?, short_type(&handle.name()?).parse()?);
    let gpu = Gpu { index, uuid, kind, parent: None, minor: None, memory_mib: None, near_cores: BitSet::default() };
    Ok((
        handle,
        Device { gpu, vendor: Vendor::Nvidia, pci: None, numa: None, memory: MemoryKind::Own, numbers: vec![] },
    ))
}

fn describe(handle: &Handle, device: &mut Device, target: &ScanTarget) -> Result<(), QueryError> {
    device.gpu.minor = optional(handle.minor_number())?;
    device.pci = optional(handle.pci_info())?.and_then(|pci| pci::address(&pci.bus_id));
    if let Some(minor) = device.gpu.minor {
        let drm = device.pci.iter().flat_map(|address| pci::drm_numbers(&target.root, address));
        device.numbers = [(NVIDIA_MAJOR, minor)].into_iter().chain(drm).collect();
    }
    let in_sysfs = device.pci.as_ref().and_then(|address| Locality::of_device(target, address));
    let near = in_sysfs.or_else(|| affinity(handle, target)).unwrap_or_default();
    (device.numa, device.gpu.near_cores) = (near.numa, near.cores);
    device.gpu.memory_mib = optional(handle.memory_info())?.map(|memory| memory.total >> 20);
    device.memory = match device.gpu.memory_mib {
        None => MemoryKind::Host,
        Some(_) if handle.numa_node_id().is_ok() => MemoryKind::NumaNode,
        Some(_) => MemoryKind::Own,
    };
    Ok(())
}

fn affinity(handle: &Handle, target: &ScanTarget) -> Option<Locality> {
    let topology = &target.node.topology;
    let last = topology.cores.iter().flat_map(|core| &core.cpus).max()?;
    let words = handle.cpu_affinity(*last as usize / 64 + 1).ok()?;
    let cpus = (0..=*last).filter(|cpu| words[*cpu as usize / 64] >> (cpu % 64) & 1 == 1);
    Some(Locality::of_cpus(topology, &cpus.collect()))
}

/// The model without its vendor, brand, board or memory size: "NVIDIA A100-SXM4-80GB" is "a100".
pub fn short_type(product: &str) -> String {
    const BRANDS: [&str; 5] = ["nvidia", "geforce", "tesla", "quadro", "grid"];
    // These follow the number and make it another chip.
    const VARIANTS: [&str; 4] = ["ti", "super", "ada", "d"];
    let product = product.to_ascii_lowercase();
    let words = product.split(|c: char| !c.is_ascii_alphanumeric());
    let mut words = words.filter(|word| !word.is_empty() && !BRANDS.contains(word));
    let mut model = String::new();
    for word in words.by_ref() {
        model.push_str(word);
        if word.contains(|c: char| c.is_ascii_digit()) {
            break;
        }
    }
    model.extend(words.take_while(|word| VARIANTS.contains(word)));
    model.truncate(64);
    if model.is_empty() { "gpu".into() } else { model }
}
