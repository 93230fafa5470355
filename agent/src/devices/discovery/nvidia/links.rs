//! NVLink, NVSwitch and PCIe between whole GPUs.

use std::collections::BTreeMap;

use berth_ledger::{GpuLink, GpuUuid};
use nvml_wrapper::enum_wrappers::device::TopologyLevel;

use super::query::Handle;
use crate::devices::discovery::device::Device;
use crate::devices::discovery::pci;

const MAX_LINKS: u32 = 36;
const FAR_END_GPU: u32 = 0;
const FAR_END_CPU: u32 = 1;

/// One GPU's active NVLinks.
#[derive(Default)]
struct NvLinkEnds {
    /// How many lead straight to each other GPU, by its PCI address.
    direct: BTreeMap<String, u8>,
    /// How many lead to a switch.
    switched: u8,
}

pub fn between(whole_gpus: &[(Handle, Device)]) -> Vec<(GpuUuid, GpuUuid, GpuLink)> {
    let is_gpu = |address: &String| whole_gpus.iter().any(|(_, device)| device.pci.as_ref() == Some(address));
    let ends: Vec<_> = whole_gpus.iter().map(|(handle, _)| ends(handle, is_gpu)).collect();
    let mut links = Vec::new();
    for (position, (handle, one)) in whole_gpus.iter().enumerate() {
        for ((other_handle, other), its_ends) in whole_gpus.iter().zip(&ends).skip(position + 1) {
            let direct =
                other.pci.as_ref().and_then(|address| ends[position].direct.get(address)).copied().unwrap_or(0);
            let link = match direct + ends[position].switched.min(its_ends.switched) {
                0 => pcie(handle, other_handle),
                count => GpuLink::NvLink(count),
            };
            links.push((one.gpu.uuid.clone(), other.gpu.uuid.clone(), link));
        }
    }
    links
}

fn ends(handle: &Handle, is_gpu: impl Fn(&String) -> bool) -> NvLinkEnds {
    let mut ends = NvLinkEnds::default();
    for link in (0..MAX_LINKS).filter(|&link| handle.link_wrapper_for(link).is_active().unwrap_or(false)) {
        let address = handle.link_wrapper_for(link).remote_pci_info().ok().and_then(|pci| pci::address(&pci.bus_id));
        match address.filter(&is_gpu) {
            Some(address) => *ends.direct.entry(address).or_default() += 1,
            None if matches!(far_end(handle, link), Some(FAR_END_GPU | FAR_END_CPU)) => {}
            // A virtual machine may hide what is there. That counts as a switch, as it does for NCCL.
            None => ends.switched += 1,
        }
    }
    ends
}

/// The kind of device at a link's other end. This calls NVML directly, because the wrapper's method always answers
/// "unknown".
fn far_end(handle: &Handle, link: u32) -> Option<u32> {
    let (call, mut kind) = (handle.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref().ok()?, 0);
    // SAFETY: the handle is valid, and `kind` is a place for the answer.
    (unsafe { call(handle.handle(), link, &mut kind) } == 0).then_some(kind)
}

fn pcie(one: &Handle, other: &Handle) -> GpuLink {
    // SAFETY: this is a second name for a valid handle, which the wrapper wants by value.
    let other = unsafe { Handle::new(other.handle(), other.nvml()) };
    match one.topology_common_ancestor(other) {
        Ok(TopologyLevel::Internal | TopologyLevel::Single) => GpuLink::Switch,
        Ok(TopologyLevel::Multiple) => GpuLink::Switches,
        Ok(TopologyLevel::HostBridge) => GpuLink::HostBridge,
        Ok(TopologyLevel::Node) => GpuLink::Numa,
        Ok(TopologyLevel::System) | Err(_) => GpuLink::System,
    }
}
