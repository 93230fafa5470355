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
const XGMI: u64 = 11;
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
struct Entry {
    folder: PathBuf,
    properties: String,
}

impl Entry {
    /// By number. One that a device cgroup hides cannot be read, and is left out.
    fn all_in(folder: &Path) -> BTreeMap<u64, Self> {
        let read = |folder: PathBuf| {
            let properties = fs::read_to_string(folder.join("properties")).ok()?;
            Some((files::numbered(&folder, "")?, Self { folder, properties }))
        };
        files::entries(folder).unwrap_or_default().into_iter().filter_map(read).collect()
    }

    fn get(&self, key: &str) -> u64 {
        files::keyed(&self.properties, key).unwrap_or(0)
    }

    fn below(&self, name: &str) -> Vec<Self> {
        Self::all_in(&self.folder.join(name)).into_values().collect()
    }

    /// Partitions differ in the function bits, but only function 0 is on the bus.
    fn card(&self) -> String {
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

pub fn add_to(survey: &mut GpuScan, place: &ScanTarget) -> Result<(), AmdError> {
    let nodes = Entry::all_in(&place.root.join(FOLDER).join("topology/nodes"));
    let gpus: Vec<_> = nodes.iter().filter(|(_, node)| node.get("simd_count") > 0).collect();
    if gpus.is_empty() {
        // Accelerators, and display controllers with no display: not a desktop's graphics card.
        let found = pci::first(&place.root, "0x1002", &["0x12", "0x0380"]);
        return found.map_or(Ok(()), |address| Err(AmdError::NotListed { address }));
    }
    let mut cards = BTreeMap::<_, Vec<_>>::new();
    gpus.iter().for_each(|(_, node)| cards.entry(node.card()).or_default().push(*node));
    let (mut listed, mut xgmi) = (BTreeMap::new(), Vec::new());
    for (ordinal, (&number, node)) in gpus.into_iter().enumerate() {
        let (index, links) = (survey.next_index(), node.below("io_links"));
        let mut device = describe(node, &cards[&node.card()], (index, ordinal), place)?;
        if survey.device(device.gpu.uuid.as_str()).is_some() {
            let reason = format!("it has the UUID of another GPU, {}", device.gpu.uuid);
            survey.faults.push(GpuFault { index, uuid: None, reason });
            continue;
        }
        let near = Locality::of_device(place, &node.card()).or_else(|| nearest_cpus(&links, &nodes, place));
        (device.numa, device.gpu.near_cores) = near.map(|near| (near.numa, near.cores)).unwrap_or_default();
        xgmi.extend(links.iter().filter(|link| link.get("type") == XGMI).map(|link| (number, link.get("node_to"))));
        listed.insert(number, device.gpu.uuid.clone());
        survey.readable.insert(device.whole().clone());
        survey.devices.push(device);
    }
    let link = |(from, to)| Some((listed.get(&from)?.clone(), listed.get(&to)?.clone(), GpuLink::Xgmi(1)));
    survey.links.extend(xgmi.into_iter().filter_map(link));
    Ok(())
}

/// `card` is all of the nodes at its PCI address, and `ordinal` its place among KFD's GPUs.
fn describe(
    node: &Entry,
    card: &[&Entry],
    (index, ordinal): (u32, usize),
    place: &ScanTarget,
) -> Result<Device, InvalidName> {
    let (address, serial) = (node.card(), card[0].get("unique_id"));
    let whole: GpuUuid = match serial {
        0 => format!("GPU-{}", Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{} {address}", place.node.name).as_bytes())),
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
        (whole, node.model().parse()?, None, pci::drm_numbers(&place.root, &address))
    };
    if !numbers.contains(&(DRM_MAJOR, minor)) {
        numbers.push((DRM_MAJOR, minor));
    }
    let shares_host = node.get("device_id") == MI300A || node.get("cpu_cores_count") > 0;
    let bytes = node.below("mem_banks").iter().map(|bank| bank.get("size_in_bytes")).fold(0, u64::saturating_add);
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
fn nearest_cpus(links: &[Entry], nodes: &BTreeMap<u64, Entry>, place: &ScanTarget) -> Option<Locality> {
    let to_cpus = |link: &&Entry| nodes.get(&link.get("node_to")).is_some_and(|node| node.get("cpu_cores_count") > 0);
    let position = links.iter().filter(to_cpus).min_by_key(|link| link.get("weight"))?.get("node_to");
    let ids = memory::numa_ids(&place.root).ok()?;
    Some(Locality::of_numa(&place.node.topology, ids.into_iter().nth(position as usize).unwrap_or(position as u32)))
}
