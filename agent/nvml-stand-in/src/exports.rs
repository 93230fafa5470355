//! The C functions of `nvml.h` that Berth calls. Callers must pass pointers that are valid as that header describes.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, slice, thread};

use crate::code::*;
use crate::{DESCRIPTION, Driver, Gpu};

/// A GPU's index plus one, so that it is never null.
type Handle = usize;
type Outcome = Result<(), u32>;

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct Pci {
    legacy_bus_id: [u8; 16],
    numbers: [u32; 5],
    bus_id: [u8; 32],
}

#[repr(C)]
struct Process {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

fn description() -> Option<PathBuf> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: on success `dladdr` fills in `found`, with a name that lives as long as this library is loaded.
    let library = unsafe {
        if nix::libc::dladdr(description as *const c_void, found.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(found.assume_init().dli_fname)
    };
    Some(Path::new(OsStr::from_bytes(library.to_bytes())).with_file_name(DESCRIPTION))
}

fn with_driver(answer: impl FnOnce(&Driver) -> Outcome) -> u32 {
    let read = || serde_json::from_slice::<Driver>(&fs::read(description()?).ok()?).ok();
    loop {
        match read() {
            None => return UNKNOWN,
            Some(driver) if driver.hung => thread::sleep(Duration::from_millis(10)),
            Some(driver) => return driver.failure.or_else(|| answer(&driver).err()).unwrap_or(SUCCESS),
        }
    }
}

fn with_gpu(handle: Handle, answer: impl FnOnce(&Gpu) -> Outcome) -> u32 {
    with_driver(|driver| {
        let gpu = driver.gpus.get(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
        gpu.failure.map_or_else(|| answer(gpu), Err)
    })
}

fn put<T>(place: &mut MaybeUninit<T>, value: T) -> Outcome {
    place.write(value);
    Ok(())
}

fn put_text(buffer: &mut [u8], text: &str) -> Outcome {
    buffer.get_mut(..=text.len()).ok_or(INSUFFICIENT_SIZE)?.copy_from_slice(&[text.as_bytes(), &[0]].concat());
    Ok(())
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
        let index = driver.gpus.iter().position(|gpu| gpu.uuid.as_bytes() == uuid).ok_or(NOT_FOUND)?;
        driver.gpus[index].failure.map_or_else(|| put(handle, index + 1), Err)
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

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(handle: Handle, minor: &mut MaybeUninit<u32>) -> u32 {
    with_gpu(handle, |gpu| put(minor, gpu.minor.ok_or(NOT_SUPPORTED)?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, pci: &mut Pci) -> u32 {
    with_gpu(handle, |gpu| put_text(&mut pci.bus_id, &gpu.bus_id))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, memory: &mut Memory) -> u32 {
    with_gpu(handle, |gpu| {
        gpu.query_failure.map_or(Ok(()), Err)?;
        let total = gpu.memory_mib.ok_or(NOT_SUPPORTED)? << 20;
        *memory = Memory { version: memory.version, total, reserved: 0, free: total, used: 0 };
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
