//! Fakes the time of day, the boot clock, the boot id, and whether the kernel calls its clock synchronised.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use nix::libc::{self, c_char, c_int, clockid_t, mode_t, timespec, timex};

type ClockGettime = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;

/// The C library's own `clock_gettime`, which is used because it needs no system call.
static REAL: LazyLock<ClockGettime> = LazyLock::new(|| {
    // SAFETY: the C library has this function, with this signature.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr())) }
});

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller gives a valid `time`.
    unsafe {
        let result = REAL(clock, time);
        match (result, clock) {
            (0, libc::CLOCK_REALTIME) => (*time).tv_sec += crate::setting("clock-shift-s"),
            (0, libc::CLOCK_BOOTTIME) => (*time).tv_sec += crate::setting("boot-clock-shift-s"),
            _ => {}
        }
        result
    }
}

/// This never calls the kernel, so tests do not depend on the machine's time service.
#[unsafe(no_mangle)]
extern "C" fn adjtimex(_: *mut timex) -> c_int {
    if crate::setting("clock-synchronised") == 0 { libc::TIME_ERROR } else { libc::TIME_OK }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    // SAFETY: the caller gives a valid path, and the one that replaces it outlives the call.
    unsafe {
        let control = crate::CONTROL.as_ref().filter(|_| CStr::from_ptr(path) == c"/proc/sys/kernel/random/boot_id");
        let fake = control.map(|control| control.join("boot-id")).filter(|fake| fake.exists());
        let fake = fake.and_then(|fake| CString::new(fake.into_os_string().into_vec()).ok());
        libc::syscall(libc::SYS_openat, libc::AT_FDCWD, fake.as_deref().map_or(path, CStr::as_ptr), flags, mode)
            as c_int
    }
}
