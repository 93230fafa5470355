//! Lists the GPUs of every vendor, and says what is wrong when none is listed.

use berth_ledger::NodeSpec;

use super::device::ScanTarget;
use super::gpu_scan::GpuScan;
use super::nvml_thread::{DriverError, NvmlThread};
use super::{amd, nvidia, pci};

const NVIDIA_VENDOR_ID: &str = "0x10de";
/// This PCI class leaves out NVIDIA's bridges and audio functions.
const DISPLAY_CONTROLLER_CLASS: &str = "0x03";

impl GpuScan {
    /// Blocks for the driver's timeout at most.
    pub fn run(driver: Option<&NvmlThread>, target: &ScanTarget) -> Self {
        let mut scan = Self::of_nvidia(driver, target);
        if let Err(error) = amd::add_to(&mut scan, target) {
            scan.driver_fault.get_or_insert(error.to_string());
        }
        scan.devices.truncate(NodeSpec::MAX_GPUS as usize);
        scan
    }

    fn of_nvidia(driver: Option<&NvmlThread>, target: &ScanTarget) -> Self {
        let owned_target = target.clone();
        let listed = driver.map(|driver| driver.call(move |library| nvidia::list(library.nvml, &owned_target)));
        let (mut scan, why_none) = match listed {
            Some(Ok(scan)) if !scan.devices.is_empty() || !scan.readable.is_empty() => return scan,
            Some(Ok(scan)) => {
                let cause = scan.faults.first().map(|fault| format!("NVML can reach no GPU: {}", fault.reason));
                (Self { driver_fault: cause, ..scan }, "NVML lists no GPU".to_owned())
            }
            Some(Err(absent @ DriverError::NotInstalled(_))) => (Self::default(), absent.to_string()),
            Some(Err(error)) => return Self { driver_fault: Some(error.to_string()), ..Self::default() },
            None => (Self::default(), "no NVML library was named".to_owned()),
        };
        // Having no GPU is a fault only if the PCI bus shows one.
        if let Some(address) = pci::find(&target.root, NVIDIA_VENDOR_ID, &[DISPLAY_CONTROLLER_CLASS]) {
            let fault = format!("there is an NVIDIA GPU at PCI address {address}, but {why_none}");
            scan.driver_fault.get_or_insert(fault);
        }
        scan
    }

    /// A value that is cheap to get, and that changes when GPUs come, go or are split.
    pub fn fingerprint(driver: &NvmlThread, target: &ScanTarget) -> Vec<String> {
        let nvidia =
            driver.call(|library| nvidia::fingerprint(library.nvml)).unwrap_or_else(|error| vec![error.to_string()]);
        nvidia.into_iter().chain(amd::fingerprint(&target.root)).collect()
    }
}
