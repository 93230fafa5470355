//! Finding the description of the machine, and writing answers where C expects them.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{fs, thread};

use crate::code::*;
use crate::{DESCRIPTION, Driver, Gpu};

/// A GPU's index plus one, so that it is never null. A MIG instance has its own, likewise, in the next 16 bits.
pub type Handle = usize;
pub type Outcome = Result<(), u32>;

#[repr(C)]
pub struct Pci {
    legacy_bus_id: [u8; 16],
    numbers: [u32; 5],
    pub bus_id: [u8; 32],
}

pub fn instance_handle(parent: Handle, place: usize) -> Handle {
    parent | (place + 1) << 16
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

/// Parsed only when it has changed, so that an agent's CPU time is mostly its own.
fn current() -> Option<Arc<Driver>> {
    static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(description);
    static LAST: Mutex<Option<(Vec<u8>, Arc<Driver>)>> = Mutex::new(None);
    let json = fs::read(PATH.as_ref()?).ok()?;
    let mut last = LAST.lock().ok()?;
    if last.as_ref().is_none_or(|(known, _)| *known != json) {
        *last = Some((json.clone(), Arc::new(serde_json::from_slice(&json).ok()?)));
    }
    last.as_ref().map(|(_, driver)| driver.clone())
}

pub fn with_driver(answer: impl FnOnce(&Driver) -> Outcome) -> u32 {
    loop {
        match current() {
            None => return UNKNOWN,
            Some(driver) if driver.hung => thread::sleep(Duration::from_millis(10)),
            Some(driver) => return driver.failure.or_else(|| answer(&driver).err()).unwrap_or(SUCCESS),
        }
    }
}

pub fn with_gpu(handle: Handle, answer: impl FnOnce(&Gpu) -> Outcome) -> u32 {
    with_driver(|driver| {
        let whole = driver.gpus.get((handle & 0xffff).wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
        whole.failure.map_or(Ok(()), Err)?;
        match (handle >> 16).checked_sub(1) {
            None => answer(whole),
            Some(place) => answer(whole.mig.iter().flatten().nth(place).and_then(Option::as_ref).ok_or(NOT_FOUND)?),
        }
    })
}

pub fn put<T>(place: &mut MaybeUninit<T>, value: T) -> Outcome {
    place.write(value);
    Ok(())
}

pub fn put_text(buffer: &mut [u8], text: &str) -> Outcome {
    buffer.get_mut(..=text.len()).ok_or(INSUFFICIENT_SIZE)?.copy_from_slice(&[text.as_bytes(), &[0]].concat());
    Ok(())
}

/// A function that gives one plain value of a GPU.
macro_rules! query {
    ($function:ident, $kind:ty, |$gpu:ident| $value:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $function(handle: Handle, place: &mut MaybeUninit<$kind>) -> u32 {
            with_gpu(handle, |$gpu| put(place, $value))
        }
    };
}
pub(crate) use query;
