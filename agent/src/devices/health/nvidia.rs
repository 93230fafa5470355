//! Readings through NVML, and what its events and recovery fields mean.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::event::EventData;
use nvml_wrapper::structs::device::FieldId;

use super::latches::{FaultLatches, lock};
use super::reading::{GpuReading, HealthFault, Severity};
use crate::GpuRules;
use crate::devices::discovery::{Device, Library, optional};

type Handle<'a> = nvml_wrapper::Device<'a>;

const RECOVERY_ACTION: FieldId = FieldId(230);
const REMAP_PENDING: FieldId = FieldId(144);
const REMAP_FAILED: FieldId = FieldId(145);
const MAX_EVENTS_AT_ONCE: usize = 64;

pub fn read(
    library: &mut Library,
    devices: &[Device],
    latches: &Mutex<FaultLatches>,
    rules: &GpuRules,
) -> Vec<GpuReading> {
    let mut faults_of_whole_gpus = BTreeMap::new();
    let read = |device: &Device| {
        let whole = device.whole().to_string();
        let fault = faults_of_whole_gpus.entry(whole).or_insert_with_key(|whole| {
            let present = check_faults(library, whole, latches, rules).unwrap_or_else(|error| Some(failure(&error)));
            let latched = lock(latches).get(whole);
            worse(latched, present)
        });
        let reading = library.nvml.device_by_uuid(device.gpu.uuid.as_str()).and_then(|handle| measure(&handle));
        let reading =
            reading.unwrap_or_else(|error| GpuReading { fault: Some(failure(&error)), ..GpuReading::default() });
        GpuReading { fault: worse(fault.clone(), reading.fault), ..reading }
    };
    devices.iter().map(read).collect()
}

/// The more severe of two faults, or the first if they are equally severe.
fn worse(first: Option<HealthFault>, second: Option<HealthFault>) -> Option<HealthFault> {
    let severity = |fault: &Option<HealthFault>| fault.as_ref().map(|fault| fault.severity);
    if severity(&second) > severity(&first) { second } else { first }
}

fn failure(error: &NvmlError) -> HealthFault {
    let (severity, reason) = match error {
        NvmlError::GpuLost => (Severity::Lost, "it has fallen off the bus".into()),
        NvmlError::NotFound => (Severity::Lost, "its driver no longer lists it".into()),
        NvmlError::ResetRequired => (Severity::Damaged, "its driver asks for a reset".into()),
        other => (Severity::Unknown, format!("NVML cannot read it: {other}")),
    };
    HealthFault { reason, severity }
}

fn measure(handle: &Handle) -> Result<GpuReading, NvmlError> {
    let lists = || -> Result<_, NvmlError> {
        let mut all = handle.running_compute_processes()?;
        all.extend(optional(handle.running_graphics_processes())?.unwrap_or_default());
        all.extend(optional(handle.mps_running_compute_processes())?.unwrap_or_default());
        Ok(all)
    };
    // A list may grow between NVML's count and its listing, so that error gets one more try.
    let all =
        lists().or_else(|error| if matches!(error, NvmlError::InsufficientSize(_)) { lists() } else { Err(error) })?;
    let mib = |memory| if let UsedGpuMemory::Used(bytes) = memory { Some(bytes >> 20) } else { None };
    Ok(GpuReading {
        fault: None,
        processes: all.into_iter().map(|process| (process.pid, mib(process.used_gpu_memory))).collect(),
        used_mib: optional(handle.memory_info())?.map(|memory| memory.used >> 20),
        busy_percent: handle.utilization_rates().ok().map(|rates| rates.gpu.min(100)),
        power_w: handle.power_usage().ok().map(|milliwatts| milliwatts / 1000),
    })
}

/// Latches new events, and returns what the driver now says is wrong.
fn check_faults(
    library: &mut Library,
    gpu: &str,
    latches: &Mutex<FaultLatches>,
    rules: &GpuRules,
) -> Result<Option<HealthFault>, NvmlError> {
    // Events come first, since a GPU that has just failed may answer nothing else.
    for event in events(library, gpu) {
        match classify_event(&event, rules) {
            Some(fault) => lock(latches).set(gpu, fault),
            None => tracing::info!("{gpu} reported {}, which does not take it out of service", xid_name(&event)),
        }
    }
    let handle = library.nvml.device_by_uuid(gpu)?;
    let samples = optional(handle.field_values_for(&[RECOVERY_ACTION, REMAP_PENDING, REMAP_FAILED]))?;
    let field = |at: usize| match samples.as_ref()?.get(at)?.as_ref().ok()?.value.as_ref().ok()? {
        SampleValue::U32(value) => Some(u64::from(*value)),
        SampleValue::U64(value) => Some(*value),
        _ => None,
    };
    let recovery = field(0);
    let [remap_pending, remap_failed] = [1, 2].map(|position| field(position).is_some_and(|value| value > 0));
    if let Some(action) = recovery {
        lock(latches).follow_recovery(gpu, action > 0);
    }
    // This count is used only if the driver names no recovery action. One that does has weighed these errors already,
    // and knows which were contained.
    let uncorrected = || handle.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).is_ok_and(|it| it > 0);
    let reason = match recovery {
        _ if remap_failed => "a failed row of its memory could not be remapped",
        Some(2) => "its driver asks for a reboot",
        Some(3) => "its driver asks that traffic from other GPUs be stopped",
        Some(1..) => "its driver asks for a reset",
        _ if remap_pending => "a failed row of its memory waits for a reset to be remapped",
        None if uncorrected() => "it has had uncorrectable memory errors since its last reset",
        _ if handle.are_pages_pending_retired().unwrap_or(false) => "failed pages wait for a reset to be retired",
        _ => return Ok(None),
    };
    Ok(Some(HealthFault { reason: reason.into(), severity: Severity::Damaged }))
}

fn events<'a>(library: &mut Library<'a>, gpu: &str) -> Vec<EventData<'a>> {
    let nvml = library.nvml;
    let register = || {
        let handle = nvml.device_by_uuid(gpu).ok()?;
        let wanted = EventTypes::CRITICAL_XID_ERROR | EventTypes::DOUBLE_BIT_ECC_ERROR;
        handle.register_events(wanted & handle.supported_event_types().ok()?, nvml.create_event_set().ok()?).ok()
    };
    let set = match library.event_sets.entry(gpu.into()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => match register() {
            Some(set) => new.insert(set),
            None => return Vec::new(),
        },
    };
    let mut events = Vec::new();
    while events.len() < MAX_EVENTS_AT_ONCE {
        match set.wait(0) {
            Ok(event) => events.push(event),
            Err(NvmlError::Timeout) => break,
            Err(_) => {
                library.event_sets.remove(gpu);
                break;
            }
        }
    }
    events
}

/// `None` for an event that is not the GPU's fault, such as an application's own error.
fn classify_event(event: &EventData, rules: &GpuRules) -> Option<HealthFault> {
    let xid = match event.event_data {
        Some(XidError::Value(xid)) => xid,
        Some(XidError::Unknown) => return None,
        // Only one kind of event without an Xid is registered for.
        None => return Some(HealthFault { reason: "a double-bit ECC error".into(), severity: Severity::Damaged }),
    };
    let (severity, what) = match xid {
        _ if rules.harmless_xids.contains(&xid) => return None,
        79 => (Severity::Lost, "it has fallen off the bus"),
        48 | 64 | 95 | 140 => (Severity::Damaged, "an uncorrectable memory error"),
        46 | 62 | 110 | 119 | 120 | 136 | 143 | 155 | 156 | 158 => (Severity::Damaged, "it or its firmware has failed"),
        74 | 144..=150 => (Severity::Damaged, "an NVLink error"),
        _ if rules.fatal_xids.contains(&xid) => (Severity::Damaged, "this site counts it as fatal"),
        _ => return None,
    };
    Some(HealthFault { reason: format!("Xid {xid}: {what}"), severity })
}

fn xid_name(event: &EventData) -> String {
    match event.event_data {
        Some(XidError::Value(xid)) => format!("Xid {xid}"),
        _ => "an unknown Xid".into(),
    }
}
