//! What sysfs says of a PCI device.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use berth_ledger::{BitSet, Core, Topology};

use super::device::ScanTarget;
use super::id_sets::{self, Ids};
use crate::os::device_numbers::{DRM_MAJOR, DeviceNumber};
use crate::os::files;

const DEVICES: &str = "sys/bus/pci/devices";

pub fn folder(root: &Path, address: &str) -> PathBuf {
    root.join(DEVICES).join(address)
}

/// Converts NVML's form of a PCI address to that of sysfs. NVML pads the domain to eight digits, and sysfs to four.
pub fn address(bus_id: &str) -> Option<String> {
    let (domain, rest) = bus_id.split_once(':')?;
    Some(format!("{:04x}:{}", u32::from_str_radix(domain, 16).ok()?, rest.to_ascii_lowercase()))
}

/// The address of the first device of this vendor whose class starts with one of `classes`.
pub fn find(root: &Path, vendor: &str, classes: &[&str]) -> Option<String> {
    let starts = |path: PathBuf, prefix: &str| fs::read_to_string(path).is_ok_and(|text| text.starts_with(prefix));
    let suits = |device: &PathBuf| {
        starts(device.join("vendor"), vendor) && classes.iter().any(|class| starts(device.join("class"), class))
    };
    let first = files::entries(&root.join(DEVICES)).ok()?.into_iter().filter(suits).min()?;
    Some(first.file_name()?.display().to_string())
}

/// The device numbers of its `/dev/dri/cardN` and `/dev/dri/renderDN`.
pub fn drm_numbers(root: &Path, address: &str) -> Vec<DeviceNumber> {
    let mut paths = files::entries(&folder(root, address).join("drm")).unwrap_or_default();
    paths.sort();
    let minor = |path: &PathBuf| files::number_in_name(path, "card").or_else(|| files::number_in_name(path, "renderD"));
    paths.iter().filter_map(minor).map(|minor| (DRM_MAJOR, minor)).collect()
}

/// The NUMA node and the cores that are nearest to a device.
#[derive(Clone, Default)]
pub struct Locality {
    pub numa: Option<u32>,
    pub cores: BitSet,
}

impl Locality {
    pub fn of_device(target: &ScanTarget, address: &str) -> Option<Self> {
        let (folder, topology) = (folder(&target.root, address), &target.node.topology);
        let numa = files::read_number(&folder.join("numa_node"));
        match id_sets::read(&folder.join("local_cpulist"), id_sets::parse_list).ok().flatten() {
            Some(cpus) => {
                let near = Self::of_cpus(topology, &cpus);
                Some(Self { numa: numa.or(near.numa), ..near })
            }
            None => numa.map(|numa| Self::of_numa(topology, numa)),
        }
    }

    pub fn of_cpus(topology: &Topology, cpus: &Ids) -> Self {
        let cores = cores_where(topology, |core| core.cpus.iter().any(|cpu| cpus.contains(cpu)));
        let nodes: BTreeSet<_> = cores.iter().map(|core| topology.cores[core as usize].numa).collect();
        // Cores that span several NUMA nodes have no nearest one.
        let numa = if nodes.len() == 1 { nodes.into_iter().flatten().next() } else { None };
        Self { numa, cores }
    }

    pub fn of_numa(topology: &Topology, numa: u32) -> Self {
        Self { numa: Some(numa), cores: cores_where(topology, |core| core.numa == Some(numa)) }
    }
}

fn cores_where(topology: &Topology, wanted: impl Fn(&Core) -> bool) -> BitSet {
    (0..).zip(&topology.cores).filter(|(_, core)| wanted(core)).map(|(index, _)| index).collect()
}
