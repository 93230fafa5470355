//! Sets the memory allocator. A controller frees most of its memory on a different thread from the one that
//! allocated it, which glibc handles slowly and wastefully.

use libmimalloc_sys::{mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The number of `mi_option_purge_delay`, for which the bindings have no constant.
const PURGE_DELAY_MS: mi_option_t = 15;

/// Makes mimalloc return freed memory after 50 ms. With its default of a second, a busy leader holds about 100 MiB that
/// it does not use. Call this before any thread starts.
pub fn return_memory_promptly() {
    // SAFETY: no other thread reads the options yet.
    unsafe { mi_option_set(PURGE_DELAY_MS, 50) };
}
