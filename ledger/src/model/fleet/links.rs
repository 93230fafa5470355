//! How a node's GPUs reach one another.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The best path between two GPUs, worst first. Written as in `nvidia-smi topo -m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuLink {
    /// `SYS`: nothing nearer than the interconnect between CPUs is known.
    System,
    /// `NODE`: PCIe, through the host bridges of one NUMA node.
    Numa,
    /// `PHB`: PCIe, through one host bridge.
    HostBridge,
    /// `PXB`: several PCIe switches, and no host bridge.
    Switches,
    /// `PIX`: one PCIe switch.
    Switch,
    /// `XGMI`, or `XGMI2` for two: AMD's direct links.
    Xgmi(u8),
    /// `NV12` for twelve, direct or through an NVSwitch.
    NvLink(u8),
}

impl GpuLink {
    /// NVLink or xGMI, and not PCIe.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::NvLink(_) | Self::Xgmi(_))
    }
}

const PCIE_NAMES: [(&str, GpuLink); 5] = [
    ("SYS", GpuLink::System),
    ("NODE", GpuLink::Numa),
    ("PHB", GpuLink::HostBridge),
    ("PXB", GpuLink::Switches),
    ("PIX", GpuLink::Switch),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a link is one of NV1 to NV255, XGMI, XGMI2 to XGMI255, PIX, PXB, PHB, NODE and SYS")]
pub struct InvalidGpuLink;

impl FromStr for GpuLink {
    type Err = InvalidGpuLink;

    fn from_str(text: &str) -> Result<Self, InvalidGpuLink> {
        let text = text.to_ascii_uppercase();
        let (kind, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let count = || digits.parse().ok().filter(|&count| count > 0).ok_or(InvalidGpuLink);
        match (kind, digits) {
            ("XGMI", "") => Ok(Self::Xgmi(1)),
            ("XGMI", _) => count().map(Self::Xgmi),
            ("NV", _) => count().map(Self::NvLink),
            _ => PCIE_NAMES.iter().find(|(name, _)| *name == text).map(|&(_, link)| link).ok_or(InvalidGpuLink),
        }
    }
}

impl fmt::Display for GpuLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NvLink(count) => write!(f, "NV{count}"),
            Self::Xgmi(1) => f.write_str("XGMI"),
            Self::Xgmi(count) => write!(f, "XGMI{count}"),
            _ => PCIE_NAMES.iter().filter(|(_, link)| link == self).try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

/// Links between pairs of GPUs, each given by its slot in [`NodeSpec::gpus`](crate::NodeSpec::gpus).
///
/// It is built by collecting `(slot, slot, link)` triples, with the slots in either order. If a pair has several links,
/// the best is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuLinks(Arc<BTreeMap<(u32, u32), GpuLink>>);

impl GpuLinks {
    pub fn between(&self, one: u32, other: u32) -> GpuLink {
        self.0.get(&(one.min(other), one.max(other))).copied().unwrap_or(GpuLink::System)
    }

    /// Each pair once, the lower slot first. Pairs joined by [`GpuLink::System`] are left out.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, GpuLink)> + '_ {
        self.0.iter().map(|(&(low, high), &link)| (low, high, link))
    }
}

impl FromIterator<(u32, u32, GpuLink)> for GpuLinks {
    fn from_iter<I: IntoIterator<Item = (u32, u32, GpuLink)>>(links: I) -> Self {
        let mut best = BTreeMap::new();
        for (one, other, link) in
            links.into_iter().filter(|&(one, other, link)| one != other && link != GpuLink::System)
        {
            let known = best.entry((one.min(other), one.max(other))).or_insert(link);
            *known = link.max(*known);
        }
        Self(Arc::new(best))
    }
}
