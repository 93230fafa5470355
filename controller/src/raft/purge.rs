//! Drops old log entries, but not those that a follower which still answers is about to need.

use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;

use super::handle::Raft;

/// A follower that has not answered for longer gets a snapshot when it returns.
const FOLLOWER_TIMEOUT: Duration = Duration::from_secs(3);
/// However slow a follower is, the log is kept for at most this many snapshots' worth of entries.
const MAX_SNAPSHOTS_BEHIND: u64 = 100;

/// Keeps at least `kept` entries behind the last snapshot. Runs until Raft stops.
pub async fn keep_purging(raft: Raft, kept: u64) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let metrics = raft.metrics().borrow_watched().clone();
        let Some(snapshot) = metrics.snapshot.map(|id| id.index) else { continue };
        let answers = |member| {
            let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(member)?);
            heard.is_some_and(|heard| heard.elapsed() < FOLLOWER_TIMEOUT)
        };
        let followers = metrics.replication.iter().flatten().filter(|(member, _)| answers(*member));
        let slowest = followers.map(|(_, matched)| matched.map_or(0, |id| id.index)).min().unwrap_or(u64::MAX);
        let upto = slowest.clamp(snapshot.saturating_sub(kept * MAX_SNAPSHOTS_BEHIND), snapshot.saturating_sub(kept));
        if upto > metrics.purged.map_or(0, |id| id.index) && raft.trigger().purge_log(upto).await.is_err() {
            return;
        }
    }
}
