//! The result of one search for GPUs.

use std::collections::BTreeSet;

use berth_ledger::{GpuLink, GpuUuid, NodeSpec};

use super::device::{Device, GpuFault};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuScan {
    pub devices: Vec<Device>,
    pub links: Vec<(GpuUuid, GpuUuid, GpuLink)>,
    /// The whole GPUs that were read without trouble, bookable or not.
    pub readable: BTreeSet<GpuUuid>,
    pub faults: Vec<GpuFault>,
    pub driver_version: Option<String>,
    pub driver_fault: Option<String>,
}

impl GpuScan {
    /// The index for the next GPU that is found. A GPU that cannot be identified still takes an index.
    pub fn next_index(&self) -> u32 {
        let indices = self.devices.iter().map(|device| device.gpu.index).chain(self.faults.iter().map(|it| it.index));
        indices.max().map_or(0, |last| last + 1)
    }

    pub fn device(&self, uuid: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.gpu.uuid.as_str() == uuid)
    }

    pub fn node_with_gpus(&self, node: &NodeSpec) -> NodeSpec {
        let spec = NodeSpec { gpus: self.devices.iter().map(|device| device.gpu.clone()).collect(), ..node.clone() };
        let by_slot = |(one, other, link): &(_, _, GpuLink)| Some((spec.gpu_slot(one)?, spec.gpu_slot(other)?, *link));
        NodeSpec { links: self.links.iter().filter_map(by_slot).collect(), ..spec }
    }

    /// Adds each GPU of the scan `before` that has dropped out, with a fault, so that operators see what became of it.
    /// A GPU that has only been split or joined is not kept.
    pub fn keeping_missing(mut self, before: &Self) -> Self {
        for device in before.devices.iter().filter(|device| !self.readable.contains(device.whole())) {
            let (index, uuid) = (device.gpu.index, Some(device.gpu.uuid.clone()));
            if let Some(damaged) = self.devices.iter_mut().find(|listed| listed.gpu.uuid == device.gpu.uuid) {
                damaged.clone_from(device);
                continue;
            }
            match self.faults.iter_mut().find(|fault| fault.index == index && fault.uuid.is_none()) {
                Some(fault) => fault.uuid = uuid,
                None if self.driver_fault.is_some() => {}
                None => self.faults.push(GpuFault { index, uuid, reason: "its driver no longer lists it".into() }),
            }
            self.devices.push(device.clone());
        }
        self.devices.sort_by_key(|device| device.gpu.index);
        self.devices.truncate(NodeSpec::MAX_GPUS as usize);
        self
    }
}
