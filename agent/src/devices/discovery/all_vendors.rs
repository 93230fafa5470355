//! Lists the GPUs of every vendor, and says what is wrong when none is listed.

use berth_ledger::NodeSpec;

use super::device::ScanTarget;
use super::gpu_scan::GpuScan;
use super::nvml_thread::{DriverError, NvmlThread};
use super::{amd, nvidia, pci};

impl GpuScan {
    /// Blocks until the driver's deadline at most.
    pub fn run(driver: Option<&NvmlThread>, place: &ScanTarget) -> Self {
        let mut survey = Self::of_nvidia(driver, place);
        if let Err(error) = amd::add_to(&mut survey, place) {
            survey.driver_fault.get_or_insert(error.to_string());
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
}
