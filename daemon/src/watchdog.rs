//! Pings the service manager's watchdog, to show that the daemon has not hung.

use std::convert::Infallible;
use std::time::Duration;

/// Well within the `WatchdogSec` of each unit.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Calls `ping` at once and then at intervals, but each time only if `is_healthy` returns true.
pub async fn ping_while_healthy<F: Future<Output = bool>>(ping: fn(), mut is_healthy: impl FnMut() -> F) -> Infallible {
    loop {
        if is_healthy().await {
            ping();
        }
        tokio::time::sleep(PING_INTERVAL).await;
    }
}
