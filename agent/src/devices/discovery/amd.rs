//! AMD's GPUs, from the topology that its kernel driver, KFD, keeps in sysfs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use berth_ledger::{Gpu, GpuLink, GpuUuid, InvalidName};
use uuid::Uuid;

use super::device::{Device, GpuFault, MemoryKind, ScanTarget, Vendor};
use super::gpu_scan::GpuScan;
use super::memory;
use super::pci::{self, Locality};
use crate::os::device_numbers::DRM_MAJOR;
use crate::os::files;

pub const FOLDER: &str = "sys/class/kfd/kfd";
const AMD_VENDOR_ID: &str = "0x1002";
/// The PCI classes of accelerators, and of display controllers with no display. A desktop's graphics card is neither.
const ACCELERATOR_CLASSES: [&str; 2] = ["0x12", "0x0380"];
const XGMI_LINK_TYPE: u64 = 11;
const MI300A: u64 = 0x74a0;
const MODELS: [(u64, &str); 9] = [
    (0x738c, "mi100"),
    (0x7408, "mi250x"),
    (0x740c, "mi250"),
    (0x740f, "mi210"),
    (MI300A, "mi300a"),
    (0x74a1, "mi300x"),
    (0x74a2, "mi308x"),
    (0x74a5, "mi325x"),
    (0x74b5, "mi300x"),
];

/// Why AMD's GPUs cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum AmdError {
    #[error("there is an AMD GPU at PCI address {address}, but KFD lists no GPU")]
    NotListed { address: String },
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
}

/// A folder with a `properties` file: a node, a link or a bank of memory.
struct KfdEntry {
    folder: PathBuf,
    properties: String,
}

impl KfdEntry {
    /// The entries in a folder, by number. One that a device cgroup hides cannot be read, and is left out.
    fn all_in(folder: &Path) -> BTreeMap<u64, Self> {
        let read = |folder: PathBuf| {
            let properties = fs::read_to_string(folder.join("properties")).ok()?;
            Some((files::number_in_name(&folder, "")?, Self { folder, properties }))
        };
        files::entries(folder).unwrap_or_default().into_iter().filter_map(read).collect()
    }

    fn get(&self, key: &str) -> u64 {
        files::number_after_key(&self.properties, key).unwrap_or(0)
    }

    fn children(&self, name: &str) -> Vec<Self> {
        Self::all_in(&self.folder.join(name)).into_values().collect()
    }

    /// The address of its card. A card's partitions differ in the function bits, but only function 0 is on the bus.
    fn pci_address(&self) -> String {
        let location = self.get("location_id");
        format!("{:04x}:{:02x}:{:02x}.0", self.get("domain"), location >> 8, location >> 3 & 0x1f)
    }

    fn model(&self) -> String {
        let target = self.get("gfx_target_version");
        let known = MODELS.iter().find(|(id, _)| *id == self.get("device_id")).map(|(_, model)| (*model).to_owned());
        known.unwrap_or_else(|| format!("gfx{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100))
    }
}

pub fn fingerprint(root: &Path) -> Vec<String> {
    let topology = root.join(FOLDER).join("topology");
    let mut nodes = files::entries(&topology.join("nodes")).unwrap_or_default();
    nodes.sort();
    nodes
        .iter()
        .map(|node| node.display().to_string())
        .chain(fs::read_to_string(topology.join("generation_id")))
        .collect()
}

/// Adds AMD's GPUs, and the xGMI links between them, to a scan.
pub fn add_to(scan: &mut GpuScan, target: &ScanTarget) -> Result<(), AmdError> {
    let nodes = KfdEntry::all_in(&target.root.join(FOLDER).join("topology/nodes"));
    let gpus: Vec<_> = nodes.iter().filter(|(_, node)| node.get("simd_count") > 0).collect();
    if gpus.is_empty() {
        let found = pci::find(&target.root, AMD_VENDOR_ID, &ACCELERATOR_CLASSES);
        return found.map_or(Ok(()), |address| Err(AmdError::NotListed { address }));
    }
    let mut cards = BTreeMap::<_, Vec<_>>::new();
    for (_, node) in &gpus {
        cards.entry(node.pci_address()).or_default().push(*node);
    }
    let (mut listed, mut xgmi) = (BTreeMap::new(), Vec::new());
    for (ordinal, (&number, node)) in gpus.into_iter().enumerate() {
        let (index, links) = (scan.next_index(), node.children("io_links"));
        let mut device = describe(node, &cards[&node.pci_address()], (index, ordinal), target)?;
        if scan.device(device.gpu.uuid.as_str()).is_some() {
            let reason = format!("it has the UUID of another GPU, {}", device.gpu.uuid);
            scan.faults.push(GpuFault { index, uuid: None, reason });
            continue;
        }
        let near = Locality::of_device(target, &node.pci_address()).or_else(|| nearest_cpus(&links, &nodes, target));
        (device.numa, device.gpu.near_cores) = near.map(|near| (near.numa, near.cores)).unwrap_or_default();
        xgmi.extend(
            links.iter().filter(|link| link.get("type") == XGMI_LINK_TYPE).map(|link| (number, link.get("node_to"))),
        );
        listed.insert(number, device.gpu.uuid.clone());
        scan.readable.insert(device.whole().clone());
        scan.devices.push(device);
    }
    let link = |(from, to)| Some((listed.get(&from)?.clone(), listed.get(&to)?.clone(), GpuLink::Xgmi(1)));
    scan.links.extend(xgmi.into_iter().filter_map(link));
    Ok(())
}

/// `card` is all of the nodes at its PCI address, and `ordinal` its place among KFD's GPUs.
fn describe(
    node: &KfdEntry,
    card: &[&KfdEntry],
    (index, ordinal): (u32, usize),
    target: &ScanTarget,
) -> Result<Device, InvalidName> {
    let (address, serial) = (node.pci_address(), card[0].get("unique_id"));
    // A GPU without a serial number gets a UUID from its node's name and its address, which stay the same.
    let whole: GpuUuid = match serial {
        0 => {
            format!("GPU-{}", Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{} {address}", target.node.name).as_bytes()))
        }
        _ => format!("GPU-{serial:016x}"),
    }
    .parse()?;
    let (minor, is_partition) = (node.get("drm_render_minor") as u32, card.len() > 1);
    let runtime_name = if is_partition || serial == 0 { ordinal.to_string() } else { whole.to_string() };
    let (uuid, kind, parent, mut numbers) = if is_partition {
        let units = node.get("simd_count") / node.get("simd_per_cu").max(1);
        let uuid = format!("{whole}-{units}cu-{}", node.get("location_id") & 7).parse()?;
        (uuid, format!("{}_{units}cu", node.model()).parse()?, Some(whole), Vec::new())
    } else {
        (whole, node.model().parse()?, None, pci::drm_numbers(&target.root, &address))
    };
    if !numbers.contains(&(DRM_MAJOR, minor)) {
        numbers.push((DRM_MAJOR, minor));
    }
    let shares_host = node.get("device_id") == MI300A || node.get("cpu_cores_count") > 0;
    let bytes = node.children("mem_banks").iter().map(|bank| bank.get("size_in_bytes")).fold(0, u64::saturating_add);
    let memory_mib = Some(bytes >> 20).filter(|&mib| mib > 0 && !shares_host);
    Ok(Device {
        gpu: Gpu { index, uuid, kind, parent, minor: Some(minor), memory_mib, near_cores: Default::default() },
        vendor: Vendor::Amd { node: node.folder.clone(), runtime_name },
        pci: Some(address),
        numa: None,
        memory: if shares_host { MemoryKind::Host } else { MemoryKind::Own },
        numbers,
    })
}

/// KFD's CPU nodes come first, one for each NUMA node and in the same order.
fn nearest_cpus(links: &[KfdEntry], nodes: &BTreeMap<u64, KfdEntry>, target: &ScanTarget) -> Option<Locality> {
    let to_cpus =
        |link: &&KfdEntry| nodes.get(&link.get("node_to")).is_some_and(|node| node.get("cpu_cores_count") > 0);
    let position = links.iter().filter(to_cpus).min_by_key(|link| link.get("weight"))?.get("node_to");
    let ids = memory::numa_ids(&target.root).ok()?;
    Some(Locality::of_numa(&target.node.topology, ids.into_iter().nth(position as usize).unwrap_or(position as u32)))
}
