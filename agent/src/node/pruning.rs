//! When to prune the data folder: at intervals, and at once when its disk is filling.

use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::os::disk;
use crate::reconciler::NodeStatus;
use crate::storage::{AttemptStore, DEFAULT_RETENTION};

const INTERVAL: Duration = Duration::from_secs(60);
/// Pruning walks every folder that is kept. While nothing runs, only their age can change.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub async fn prune_periodically(attempts: AttemptStore, mut status: watch::Receiver<NodeStatus>) {
    loop {
        let pruned = attempts.clone();
        if let Ok(Err(error)) = spawn_blocking(move || pruned.prune(DEFAULT_RETENTION, SystemTime::now())).await {
            tracing::warn!("old output is not being removed: {error}");
        }
        if status.borrow_and_update().report.attempts.is_empty() {
            let _ = timeout(IDLE_INTERVAL, status.changed()).await;
        }
        let due = Instant::now() + INTERVAL;
        let free_at_start = free_bytes(attempts.path()).await;
        // The next round comes early if an eighth of the free room, or a quarter of the limit, gets used.
        let low = free_at_start - (free_at_start / 8).min(DEFAULT_RETENTION.bytes / 4);
        while Instant::now() < due && free_bytes(attempts.path()).await >= low {
            sleep(DISK_CHECK_INTERVAL).await;
        }
    }
}

async fn free_bytes(path: &Path) -> u64 {
    let path = path.to_owned();
    spawn_blocking(move || disk::space(&path)).await.ok().flatten().map_or(0, |disk| disk.free)
}
