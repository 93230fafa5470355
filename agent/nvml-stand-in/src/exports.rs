//! The C functions of `nvml.h` that Berth calls. Callers must pass pointers that are valid as that header describes.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::slice;

use crate::answer::*;
use crate::code::*;

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct Process {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    with_driver(|_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut u8, size: u32) -> u32 {
    // SAFETY: the caller's buffer has this size.
    let buffer = unsafe { slice::from_raw_parts_mut(buffer, size as usize) };
    with_driver(|driver| put_text(buffer, &driver.version))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut MaybeUninit<u32>) -> u32 {
    with_driver(|driver| put(count, driver.gpus.len() as u32))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut MaybeUninit<Handle>) -> u32 {
    let found = index as Handle + 1;
    with_gpu(found, |_| put(handle, found))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: &mut MaybeUninit<Handle>) -> u32 {
    // SAFETY: the caller passes a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_bytes();
    with_driver(|driver| {
        for (whole, gpu) in (1..).zip(&driver.gpus) {
            let is_it = |gpu: &crate::Gpu| gpu.uuid.as_bytes() == uuid;
            let instance = gpu.mig.iter().flatten().position(|instance| instance.as_ref().is_some_and(is_it));
            if let Some(found) = is_it(gpu).then_some(whole).or(instance.map(|place| instance_handle(whole, place))) {
                return gpu.failure.map_or_else(|| put(handle, found), Err);
            }
        }
        Err(NOT_FOUND)
    })
}

macro_rules! text_query {
    ($function:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(handle: Handle, buffer: *mut u8, size: u32) -> u32 {
            // SAFETY: the caller's buffer has this size.
            let buffer = unsafe { slice::from_raw_parts_mut(buffer, size as usize) };
            with_gpu(handle, |gpu| put_text(buffer, &gpu.$field))
        }
    };
}
text_query!(nvmlDeviceGetUUID, uuid);
text_query!(nvmlDeviceGetName, name);

query!(nvmlDeviceGetMinorNumber, u32, |gpu| gpu.minor.ok_or(NOT_SUPPORTED)?);
query!(nvmlDeviceGetNumaNodeId, u32, |gpu| gpu.memory_node.ok_or(NOT_SUPPORTED)?);
query!(nvmlDeviceGetPowerUsage, u32, |gpu| gpu.minor.map(|_| gpu.power_w * 1000).ok_or(NOT_SUPPORTED)?);
query!(nvmlDeviceGetUtilizationRates, [u32; 2], |gpu| gpu.minor.map(|_| [gpu.busy_percent, 0]).ok_or(NOT_SUPPORTED)?);

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, pci: &mut Pci) -> u32 {
    with_gpu(handle, |gpu| put_text(&mut pci.bus_id, &gpu.bus_id))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, memory: &mut Memory) -> u32 {
    with_gpu(handle, |gpu| {
        gpu.query_failure.map_or(Ok(()), Err)?;
        let (total, used) = (gpu.memory_mib.ok_or(NOT_SUPPORTED)? << 20, gpu.used_mib << 20);
        *memory = Memory { version: memory.version, total, reserved: 0, free: total - used, used };
        Ok(())
    })
}

macro_rules! process_query {
    ($function:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(handle: Handle, count: &mut u32, list: *mut Process) -> u32 {
            with_gpu(handle, |gpu| {
                gpu.query_failure.map_or(Ok(()), Err)?;
                let room = std::mem::replace(count, gpu.$field.len() as u32);
                if room < *count {
                    return Err(INSUFFICIENT_SIZE);
                }
                for (at, &pid) in gpu.$field.iter().enumerate() {
                    // SAFETY: the caller's list has `room` places.
                    unsafe { list.add(at).write(Process { pid, memory: u64::MAX, instances: [u32::MAX; 2] }) };
                }
                Ok(())
            })
        }
    };
}
process_query!(nvmlDeviceGetComputeRunningProcesses_v3, compute);
process_query!(nvmlDeviceGetGraphicsRunningProcesses_v3, graphics);
process_query!(nvmlDeviceGetMPSComputeRunningProcesses_v3, mps);
