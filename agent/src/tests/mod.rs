//! Tests that use real files, real processes and loopback connections.

mod endings;
mod gate;
mod session;
mod signals;
mod spool;
mod storage;
mod tasks;
mod test_node;
mod user_limits;

use std::time::{Duration, Instant};

use crate::reconciler::LockOwner;

const ALONE: LockOwner = LockOwner { allocation: 1, within: 0 };
/// Only a broken test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < TIMEOUT, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
