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
use crate::devices::discovery::{Device, GpuScan, NvmlThread, ScanTarget, Vendor};
use crate::os::clock;
use crate::reconciler::GpuFaults;

/// Shared by the monitor, the gate, the keeper and the session. Only [`read`](Self::read) can block.
pub struct GpuHealth {
    pub target: ScanTarget,
    pub driver: NvmlThread,
    pub rules: GpuRules,
    latches: Arc<Mutex<FaultLatches>>,
    known: Mutex<Observed>,
}

impl GpuHealth {
    /// `latches` is the file that remembers fatal events.
    pub fn new(place: ScanTarget, driver: NvmlThread, rules: GpuRules, latches: PathBuf) -> Self {
        Self {
            target: place,
            driver,
            rules,
            latches: Arc::new(Mutex::new(FaultLatches::load(latches))),
            known: Mutex::default(),
        }
    }

    pub fn last_scan(&self) -> Arc<GpuScan> {
        lock(&self.known).last_scan.clone()
    }

    /// Blocks until the driver's deadline at most.
    pub fn rescan(&self) -> Arc<GpuScan> {
        let survey = Arc::new(GpuScan::run(Some(&self.driver), &self.target).keeping_missing(&self.last_scan()));
        let mut known = lock(&self.known);
        known.readings.retain(|gpu, _| survey.device(gpu).is_some());
        known.last_scan = survey.clone();
        survey
    }

    /// Reads them afresh, and blocks for `patience` at most. The readings are in the order given.
    pub fn read(&self, devices: &[&Device], patience: Duration) -> Vec<GpuReading> {
        let of_nvidia: Vec<_> =
            devices.iter().filter(|it| it.vendor == Vendor::Nvidia).map(|it| (*it).clone()).collect();
        let (latches, rules, mut driver) = (self.latches.clone(), self.rules.clone(), self.driver.clone());
        driver.timeout = patience;
        let mut answers = match of_nvidia.is_empty() {
            true => Ok(Vec::new().into_iter()),
            false => driver.call(move |loaded| Ok(nvidia::read(loaded, &of_nvidia, &latches, &rules).into_iter())),
        };
        let read = |device: &&Device| match (&device.vendor, &mut answers) {
            (Vendor::Amd { node, .. }, _) => amd::read(&self.target.root, device, node),
            (Vendor::Nvidia, Ok(answers)) => answers.next().expect("each GPU has a reading"),
            (Vendor::Nvidia, Err(error)) => GpuReading::failed(Severity::Unknown, error),
        };
        let readings: Vec<_> = devices.iter().map(read).collect();
        let (now, mut known) = (clock::since_boot(), lock(&self.known));
        for (device, reading) in devices.iter().zip(&readings) {
            // Only the full deadline proves that the driver is stuck.
            if answers.is_err() && patience < self.driver.timeout {
                break;
            }
            let (latest, used_at) = known.readings.entry(device.gpu.uuid.to_string()).or_insert((reading.clone(), now));
            *used_at = if reading.is_idle() { *used_at } else { now };
            latest.clone_from(reading);
        }
        readings
    }

    pub fn set_occupied(&self, occupied: GpuFaults) {
        lock(&self.known).occupied = occupied;
    }

    /// Why each of some GPUs takes no work.
    pub fn faults(&self) -> GpuFaults {
        let known = lock(&self.known);
        let ailing = known.readings.iter().filter_map(|(gpu, (it, _))| Some((gpu.clone(), it.fault.clone()?.reason)));
        known.occupied.clone().into_iter().chain(ailing).collect()
    }

    /// Why a job that holds this GPU cannot go on.
    pub fn loss(&self, gpu: &str) -> Option<String> {
        let known = lock(&self.known);
        let GpuScan { driver_fault, faults, .. } = &*known.last_scan;
        if known.last_scan.device(gpu).is_none() && driver_fault.is_none() && faults.is_empty() {
            return Some("its driver no longer lists it".into());
        }
        let ailment = known.readings.get(gpu)?.0.fault.as_ref()?;
        (ailment.severity == Severity::Lost).then(|| ailment.reason.clone())
    }

    /// An operator says that the GPU of this UUID or index has been mended. What the driver still reports stands.
    pub fn clear_fault(&self, gpu: &str) {
        let survey = self.last_scan();
        let is_meant = |it: &&Device| it.gpu.uuid.as_str() == gpu || gpu.parse() == Ok(it.gpu.index);
        survey.devices.iter().filter(is_meant).for_each(|device| lock(&self.latches).clear(device.whole().as_str()));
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
        lock(&self.known).readings.iter().map(load).collect()
    }
}

#[derive(Default)]
struct Observed {
    last_scan: Arc<GpuScan>,
    /// The latest of each, with when it was last seen in use, since boot.
    readings: BTreeMap<String, (GpuReading, Duration)>,
    occupied: GpuFaults,
}
