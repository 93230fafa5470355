//! Waits for a condition, and fails the test if it never holds.

use std::time::{Duration, Instant};

/// This only bounds a hang. No test depends on being quicker than some time.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Calls `poll` until it returns something. `what` describes the condition, for the failure's message.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
