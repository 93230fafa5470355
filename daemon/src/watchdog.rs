//! The pace at which a daemon proves to its service manager that it does not hang.

use std::convert::Infallible;
use std::time::Duration;

/// Well within the `WatchdogSec` of each unit.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Calls `pulse` at once and then at intervals, each time only after `is_sound` has answered yes.
pub async fn ping_while_healthy<F: Future<Output = bool>>(pulse: fn(), mut is_sound: impl FnMut() -> F) -> Infallible {
    loop {
        if is_sound().await {
            pulse();
        }
        tokio::time::sleep(PING_INTERVAL).await;
    }
}
