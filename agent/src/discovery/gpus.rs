//! The GPUs that NVML lists, and what is wrong when it lists none.

use std::fs;
use std::path::{Path, PathBuf};

use berth_ledger::{BitSet, Gpu, GpuType, GpuUuid, NodeSpec, Topology};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::driver::{Driver, DriverError};
use super::{GpuFault, cores};
use crate::files;

const PCI_DEVICES: &str = "sys/bus/pci/devices";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    pub gpus: Vec<Gpu>,
    pub faults: Vec<GpuFault>,
    pub driver_version: Option<String>,
    pub driver_fault: Option<String>,
}

/// Blocks until the driver's deadline at most.
pub fn survey(driver: Option<&Driver>, root: &Path, topology: &Topology) -> Survey {
    let place = Place { root: root.into(), topology: topology.clone() };
    let broken = |fault| Survey { driver_fault: Some(fault), ..Survey::default() };
    let (mut survey, none_because) = match driver.map(|driver| driver.ask(move |nvml| place.list(nvml))) {
        Some(Ok(survey)) if !survey.gpus.is_empty() => return survey,
        Some(Ok(survey)) => {
            let cause = survey.faults.first().map(|fault| format!("NVML can reach no GPU: {}", fault.reason));
            (Survey { driver_fault: cause, ..survey }, "NVML lists no GPU".to_owned())
        }
        Some(Err(absent @ DriverError::NotInstalled(_))) => (Survey::default(), absent.to_string()),
        Some(Err(error)) => return broken(error.to_string()),
        None => (Survey::default(), "no NVML library was named".to_owned()),
    };
    if let Some(address) = nvidia_gpu_on_bus(root) {
        survey
            .driver_fault
            .get_or_insert(format!("there is an NVIDIA GPU at PCI address {address}, but {none_because}"));
    }
    survey
}

fn nvidia_gpu_on_bus(root: &Path) -> Option<String> {
    let starts = |path: PathBuf, prefix| fs::read_to_string(path).is_ok_and(|text| text.starts_with(prefix));
    // Class 3 is display controllers, which leaves out NVIDIA's bridges and audio functions.
    let is_gpu = |device: &PathBuf| starts(device.join("vendor"), "0x10de") && starts(device.join("class"), "0x03");
    let first = files::entries(&root.join(PCI_DEVICES)).ok()?.into_iter().filter(is_gpu).min()?;
    Some(first.file_name()?.display().to_string())
}

struct Place {
    root: PathBuf,
    topology: Topology,
}

impl Place {
    fn list(&self, nvml: &Nvml) -> Result<Survey, NvmlError> {
        let mut survey = Survey { driver_version: nvml.sys_driver_version().ok(), ..Survey::default() };
        for index in 0..nvml.device_count()?.min(NodeSpec::MAX_GPUS) {
            let mut fault = |uuid, reason| survey.faults.push(GpuFault { index, uuid, reason });
            match identify(nvml, index) {
                Err(reason) => fault(None, reason),
                Ok((_, uuid, _)) if survey.gpus.iter().any(|gpu| gpu.uuid == uuid) => {
                    fault(None, format!("it has the UUID of another GPU, {uuid}"));
                }
                Ok((device, uuid, kind)) => {
                    let mut gpu = Gpu {
                        index,
                        uuid,
                        kind,
                        parent: None,
                        minor: None,
                        memory_mib: None,
                        near_cores: BitSet::default(),
                    };
                    if let Err(error) = self.describe(&device, &mut gpu) {
                        fault(Some(gpu.uuid.clone()), error.to_string());
                    }
                    survey.gpus.push(gpu);
                }
            }
        }
        Ok(survey)
    }

    fn describe(&self, device: &Device, gpu: &mut Gpu) -> Result<(), NvmlError> {
        gpu.minor = optional(device.minor_number())?;
        gpu.near_cores = optional(device.pci_info())?.and_then(|pci| self.near_cores(&pci.bus_id)).unwrap_or_default();
        gpu.memory_mib = optional(device.memory_info())?.map(|memory| memory.total >> 20);
        Ok(())
    }

    fn near_cores(&self, bus_id: &str) -> Option<BitSet> {
        // NVML pads the domain to eight digits, and sysfs to four.
        let (domain, rest) = bus_id.split_once(':')?;
        let address = format!("{:04x}:{}", u32::from_str_radix(domain, 16).ok()?, rest.to_ascii_lowercase());
        let path = self.root.join(PCI_DEVICES).join(address).join("local_cpulist");
        let near = cores::read(&path, cores::list).ok()??;
        let cores = (0..).zip(&self.topology.cores);
        Some(cores.filter(|(_, core)| core.cpus.iter().any(|cpu| near.contains(cpu))).map(|(index, _)| index).collect())
    }
}

fn identify(nvml: &Nvml, index: u32) -> Result<(Device<'_>, GpuUuid, GpuType), String> {
    let ask = || -> Result<_, Box<dyn std::error::Error>> {
        let device = nvml.device_by_index(index)?;
        let (uuid, kind) = (device.uuid()?.parse()?, short_type(&device.name()?).parse()?);
        Ok((device, uuid, kind))
    };
    ask().map_err(|error| error.to_string())
}

/// A fact that this GPU or this driver does not offer is just absent.
pub fn optional<T>(fact: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match fact {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => Ok(None),
        other => other.map(Some),
    }
}

/// The model without its maker, brand, board or memory size: "NVIDIA A100-SXM4-80GB" is "a100".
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
