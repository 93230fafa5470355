//! Sets the memory allocator. A controller frees most of its memory on a different thread from the one that
//! allocated it, which glibc handles slowly and wastefully.

use libmimalloc_sys::{mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings lack.
const PURGE_DELAY_MS: mi_option_t = 15;

/// The default is a second, in which a busy leader leaves a hundred MiB unused. Call it before any thread starts.
pub fn return_memory_promptly() {
    // SAFETY: no other thread reads the options yet.
    unsafe { mi_option_set(PURGE_DELAY_MS, 50) };
}
