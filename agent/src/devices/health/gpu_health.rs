//! The latest scan and readings of a node's GPUs, which several threads share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::v1;

use super::latches::{FaultLatches, lock};
use super::reading::{GpuReading, Severity};
use super::{amd, nvidia};
use crate::GpuRules;
use crate::devices::discovery::{Device, DriverError, GpuScan, NvmlThread, ScanTarget, Vendor};
use crate::os::clock;
use crate::reconciler::GpuFaults;

/// Shared by the monitor, the gate and the reconciler. Only [`read`](Self::read) and [`rescan`](Self::rescan) can
/// block.
pub struct GpuHealth {
    pub target: ScanTarget,
    pub driver: NvmlThread,
    pub rules: GpuRules,
    latches: Arc<Mutex<FaultLatches>>,
    observed: Mutex<Observed>,
}

impl GpuHealth {
    /// `latches` is the file that remembers fatal events.
    pub fn new(target: ScanTarget, driver: NvmlThread, rules: GpuRules, latches: PathBuf) -> Self {
        Self {
            target,
            driver,
            rules,
            latches: Arc::new(Mutex::new(FaultLatches::load(latches))),
            observed: Mutex::default(),
        }
    }

    pub fn last_scan(&self) -> Arc<GpuScan> {
        lock(&self.observed).last_scan.clone()
    }

    /// Blocks for the driver's timeout at most.
    pub fn rescan(&self) -> Arc<GpuScan> {
        let scan = Arc::new(GpuScan::run(Some(&self.driver), &self.target).keeping_missing(&self.last_scan()));
        let mut observed = lock(&self.observed);
        observed.readings.retain(|gpu, _| scan.device(gpu).is_some());
        observed.last_scan = scan.clone();
        scan
    }

    /// Reads the devices afresh, and blocks for `timeout` at most. The readings are in the order given.
    pub fn read(&self, devices: &[&Device], timeout: Duration) -> Vec<GpuReading> {
        let mut nvidia_readings = self.read_nvidia(devices, timeout).map(Vec::into_iter);
        let read = |device: &&Device| match (&device.vendor, &mut nvidia_readings) {
            (Vendor::Amd { node, .. }, _) => amd::read(&self.target.root, device, node),
            (Vendor::Nvidia, Ok(readings)) => readings.next().expect("each GPU has a reading"),
            (Vendor::Nvidia, Err(error)) => GpuReading::failed(Severity::Unknown, error),
        };
        let readings: Vec<_> = devices.iter().map(read).collect();
        // Only the full timeout proves that the driver is stuck, so a failure after a shorter one is not remembered.
        if nvidia_readings.is_ok() || timeout >= self.driver.timeout {
            self.remember(devices, &readings);
        }
        readings
    }

    fn read_nvidia(&self, devices: &[&Device], timeout: Duration) -> Result<Vec<GpuReading>, DriverError> {
        let devices: Vec<_> =
            devices.iter().copied().filter(|device| device.vendor == Vendor::Nvidia).cloned().collect();
        if devices.is_empty() {
            return Ok(Vec::new());
        }
        let (latches, rules) = (self.latches.clone(), self.rules.clone());
        let mut driver = self.driver.clone();
        driver.timeout = timeout;
        driver.call(move |library| Ok(nvidia::read(library, &devices, &latches, &rules)))
    }

    fn remember(&self, devices: &[&Device], readings: &[GpuReading]) {
        let now = clock::since_boot();
        let mut observed = lock(&self.observed);
        for (device, reading) in devices.iter().zip(readings) {
            let (latest, used_at) =
                observed.readings.entry(device.gpu.uuid.to_string()).or_insert((reading.clone(), now));
            if !reading.is_idle() {
                *used_at = now;
            }
            latest.clone_from(reading);
        }
    }

    pub fn set_occupied(&self, occupied: GpuFaults) {
        lock(&self.observed).occupied = occupied;
    }

    /// The GPUs that take no work because they have failed or are occupied, with the reasons.
    pub fn faults(&self) -> GpuFaults {
        let observed = lock(&self.observed);
        let failing =
            observed.readings.iter().filter_map(|(gpu, (it, _))| Some((gpu.clone(), it.fault.clone()?.reason)));
        observed.occupied.clone().into_iter().chain(failing).collect()
    }

    /// If this GPU is gone, so that a job on it cannot go on, says why.
    pub fn loss(&self, gpu: &str) -> Option<String> {
        let observed = lock(&self.observed);
        let GpuScan { driver_fault, faults, .. } = &*observed.last_scan;
        if observed.last_scan.device(gpu).is_none() && driver_fault.is_none() && faults.is_empty() {
            return Some("its driver no longer lists it".into());
        }
        let fault = observed.readings.get(gpu)?.0.fault.as_ref()?;
        (fault.severity == Severity::Lost).then(|| fault.reason.clone())
    }

    /// Forgets the fatal events of the GPU with this UUID or index, which an operator has resumed. A fault that the
    /// driver still reports stays.
    pub fn clear_fault(&self, gpu: &str) {
        let scan = self.last_scan();
        let is_meant = |it: &&Device| it.gpu.uuid.as_str() == gpu || gpu.parse() == Ok(it.gpu.index);
        scan.devices.iter().filter(is_meant).for_each(|device| lock(&self.latches).clear(device.whole().as_str()));
    }

    pub fn loads(&self) -> Vec<v1::GpuLoad> {
        let now = clock::since_boot();
        let load = |(gpu, (reading, used_at)): (&String, &(GpuReading, Duration))| v1::GpuLoad {
            uuid: gpu.clone(),
            busy_percent: reading.busy_percent,
            memory_used_mib: reading.used_mib,
            power_w: reading.power_w,
            idle_ms: reading.is_idle().then(|| now.saturating_sub(*used_at).as_millis() as u64),
        };
        lock(&self.observed).readings.iter().map(load).collect()
    }
}

#[derive(Default)]
struct Observed {
    last_scan: Arc<GpuScan>,
    /// Each GPU's latest reading, and when it was last seen in use, as time since boot.
    readings: BTreeMap<String, (GpuReading, Duration)>,
    occupied: GpuFaults,
}
