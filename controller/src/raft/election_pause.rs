//! Stretches elections to suit the disks.
//!
//! An election takes a sync on the candidate and then one on a voter. If those outlast the election timeout, each
//! election is overtaken by the next. So a member that has voted starts none for a few times as long as its sync took.
//! Nor does it let another start one, since a member with a fast disk hardly pauses.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Raft, Vote};

/// One for the other side's sync, which may have to wait for one that is under way, and one to spare.
const PAUSE_IN_SYNCS: u32 = 3;
/// A longer one was a stall, which says nothing of the next sync.
const MAX_SYNC_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
enum Pause {
    #[default]
    Off,
    Syncing,
    Until(Instant),
}

#[derive(Clone, Default)]
pub struct ElectionPause(Arc<watch::Sender<Pause>>);

impl ElectionPause {
    pub async fn around<T>(&self, sync_of_a_vote: impl Future<Output = T>) -> T {
        let began = Instant::now();
        self.0.send_replace(Pause::Syncing);
        let result = sync_of_a_vote.await;
        self.0.send_replace(Pause::Until(Instant::now() + began.elapsed().min(MAX_SYNC_TIME) * PAUSE_IN_SYNCS));
        result
    }

    /// Whether the election that this member has cast `vote` in may yet be won.
    pub fn awaits_outcome(&self, vote: &Vote) -> bool {
        !vote.committed
            && match *self.0.borrow() {
                Pause::Off => false,
                Pause::Syncing => true,
                Pause::Until(end) => Instant::now() < end,
            }
    }

    pub async fn keep_applying(self, raft: Raft) {
        let mut changes = self.0.subscribe();
        loop {
            let pause = *changes.borrow_and_update();
            raft.runtime_config().elect(matches!(pause, Pause::Off));
            if let Pause::Until(end) = pause {
                tokio::select! {
                    biased;
                    _ = changes.changed() => continue,
                    () = sleep_until(end) => raft.runtime_config().elect(true),
                }
            }
            let _ = changes.changed().await;
        }
    }
}
