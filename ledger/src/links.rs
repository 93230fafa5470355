//! How a node's GPUs reach one another.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The best path between two GPUs, worst first. Written as in `nvidia-smi topo -m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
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

impl Link {
    /// NVLink or xGMI, and not PCIe.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::NvLink(_) | Self::Xgmi(_))
    }
}

const PCIE_NAMES: [(&str, Link); 5] = [
    ("SYS", Link::System),
    ("NODE", Link::Numa),
    ("PHB", Link::HostBridge),
    ("PXB", Link::Switches),
    ("PIX", Link::Switch),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a link is one of NV1 to NV255, XGMI, XGMI2 to XGMI255, PIX, PXB, PHB, NODE and SYS")]
pub struct BadLink;

impl FromStr for Link {
    type Err = BadLink;

    fn from_str(text: &str) -> Result<Self, BadLink> {
        let text = text.to_ascii_uppercase();
        let (kind, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let count = || digits.parse().ok().filter(|&count| count > 0).ok_or(BadLink);
        match (kind, digits) {
            ("XGMI", "") => Ok(Self::Xgmi(1)),
            ("XGMI", _) => count().map(Self::Xgmi),
            ("NV", _) => count().map(Self::NvLink),
            _ => PCIE_NAMES.iter().find(|(name, _)| *name == text).map(|&(_, link)| link).ok_or(BadLink),
        }
    }
}

impl fmt::Display for Link {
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
/// Collect it from `(slot, slot, link)`, in either order. Of several links for one pair, the best is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuLinks(Arc<BTreeMap<(u32, u32), Link>>);

impl GpuLinks {
    pub fn between(&self, one: u32, other: u32) -> Link {
        self.0.get(&(one.min(other), one.max(other))).copied().unwrap_or(Link::System)
    }

    /// Each pair once, the lower slot first. Pairs joined by [`Link::System`] are left out.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, Link)> + '_ {
        self.0.iter().map(|(&(low, high), &link)| (low, high, link))
    }
}

impl FromIterator<(u32, u32, Link)> for GpuLinks {
    fn from_iter<I: IntoIterator<Item = (u32, u32, Link)>>(links: I) -> Self {
        let mut best = BTreeMap::new();
        for (one, other, link) in links.into_iter().filter(|&(one, other, link)| one != other && link != Link::System) {
            let known = best.entry((one.min(other), one.max(other))).or_insert(link);
            *known = link.max(*known);
        }
        Self(Arc::new(best))
    }
}
