//! Stops a test's background threads, even if the test fails.

use std::sync::atomic::{AtomicBool, Ordering};

/// Sets the flag when it is dropped. Without that, a `thread::scope` would wait for ever after a failed assertion.
pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
