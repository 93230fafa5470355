//! The GPUs of every maker, and what is wrong when none is listed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use berth_ledger::{Gpu, GpuLink, GpuUuid, NodeSpec};

use super::nvml_thread::{DriverError, NvmlThread};
use super::{GpuFault, amd, nvidia, pci};

/// The major and minor number of a character device.
pub type DeviceNumber = (u32, u32);

/// What can be booked as one GPU: a whole one, a MIG instance or a partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub gpu: Gpu,
    pub vendor: Vendor,
    /// As sysfs writes it.
    pub pci: Option<String>,
    /// The nearest NUMA node that has CPUs.
    pub numa: Option<u32>,
    pub memory: MemoryKind,
    /// What a job must be able to open to use it. Empty if unknown.
    pub numbers: Vec<DeviceNumber>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd {
        /// Its folder in KFD's topology.
        node: PathBuf,
        /// What `ROCR_VISIBLE_DEVICES` calls it where no GPU is hidden.
        runtime_name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryKind {
    Own,
    /// The kernel manages it as a NUMA node, so it may stay in use after a job.
    NumaNode,
    /// It has none but the host's.
    Host,
}

impl Device {
    /// The whole GPU that it is, or is a part of.
    pub fn whole(&self) -> &GpuUuid {
        self.gpu.parent.as_ref().unwrap_or(&self.gpu.uuid)
    }
}

/// Where GPUs are looked for.
#[derive(Clone)]
pub struct ScanTarget {
    pub root: PathBuf,
    /// Without its GPUs.
    pub node: NodeSpec,
}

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
    /// Blocks until the driver's deadline at most.
    pub fn run(driver: Option<&NvmlThread>, place: &ScanTarget) -> Self {
        let mut survey = Self::of_nvidia(driver, place);
        if let Err(fault) = amd::add_to(&mut survey, place) {
            survey.driver_fault.get_or_insert(fault);
        }
        survey.devices.truncate(NodeSpec::MAX_GPUS as usize);
        survey
    }

    fn of_nvidia(driver: Option<&NvmlThread>, place: &ScanTarget) -> Self {
        let asked = place.clone();
        let (mut survey, none_because) = match driver.map(|it| it.call(move |loaded| nvidia::list(loaded.nvml, &asked)))
        {
            Some(Ok(survey)) if !survey.devices.is_empty() || !survey.readable.is_empty() => return survey,
            Some(Ok(survey)) => {
                let cause = survey.faults.first().map(|fault| format!("NVML can reach no GPU: {}", fault.reason));
                (Self { driver_fault: cause, ..survey }, "NVML lists no GPU".to_owned())
            }
            Some(Err(absent @ DriverError::NotInstalled(_))) => (Self::default(), absent.to_string()),
            Some(Err(error)) => return Self { driver_fault: Some(error.to_string()), ..Self::default() },
            None => (Self::default(), "no NVML library was named".to_owned()),
        };
        // Class 3 is display controllers, which leaves out NVIDIA's bridges and audio functions.
        if let Some(address) = pci::first(&place.root, "0x10de", &["0x03"]) {
            let fault = format!("there is an NVIDIA GPU at PCI address {address}, but {none_because}");
            survey.driver_fault.get_or_insert(fault);
        }
        survey
    }

    /// A cheap answer that differs when GPUs have come, gone or been split.
    pub fn fingerprint(driver: &NvmlThread, place: &ScanTarget) -> Vec<String> {
        let nvidia =
            driver.call(|loaded| nvidia::fingerprint(loaded.nvml)).unwrap_or_else(|error| vec![error.to_string()]);
        nvidia.into_iter().chain(amd::fingerprint(&place.root)).collect()
    }

    /// One past the last in use. A GPU that cannot be named still takes an index.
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

    /// A GPU that has dropped out stays listed with a fault, so that people see where it went. One that has only
    /// been split or joined does not.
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
