//! The time of day.

use std::sync::LazyLock;

use nix::libc::{self, c_int, clockid_t, timespec};

type ClockGettime = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;

/// The C library's, which needs no system call.
static REAL: LazyLock<ClockGettime> = LazyLock::new(|| {
    // SAFETY: the C library has this function, with this signature.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr())) }
});

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller gives a valid `time`.
    unsafe {
        let result = REAL(clock, time);
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += crate::setting("clock-shift-s");
        }
        result
    }
}
