//! Keeps an idle agent small. Most of the program is for other commands, or runs once at the start.

use std::convert::Infallible;

use nix::libc::{MADV_DONTNEED, madvise};
use tokio::sync::watch;

/// No page is larger.
const PAGE: usize = 1 << 16;

// The linker's names for the two ends of the program's constants and code.
unsafe extern "C" {
    static __executable_start: u8;
    static etext: u8;
}

/// Unmaps the program's code once the agent has connected. What is still in use comes back from the page cache.
pub async fn shed_start_up(mut connected: watch::Receiver<bool>) -> Infallible {
    if connected.wait_for(|&connected| connected).await.is_ok() {
        let (start, end) = (&raw const __executable_start, &raw const etext);
        // SAFETY: these pages are the file's and are never written, so they read the same when they are mapped again.
        unsafe { madvise(start.cast_mut().cast(), (end.addr() - start.addr()) / PAGE * PAGE, MADV_DONTNEED) };
    }
    std::future::pending().await
}
