//! Stretches elections to suit the disks.
//!
//! An election takes a sync on the candidate and then one on a voter. If those outlast the election timeout, each
//! election is overtaken by the next. So a member that has voted starts none for a few times as long as its sync took.
//! Nor does it let another start one, since a member with a fast disk hardly pauses.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::handle::Raft;
use crate::storage::VoteSync;
use crate::storage::types::Vote;

/// One for the other side's sync, one for a sync that it may have to wait for, and one to spare.
const PAUSE_IN_SYNCS: u32 = 3;
/// A longer sync was a stall, which says nothing about the next one.
const MAX_SYNC_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ElectionPause(watch::Receiver<VoteSync>);

fn pause_end(synced_at: Instant, took: Duration) -> Instant {
    synced_at + took.min(MAX_SYNC_TIME) * PAUSE_IN_SYNCS
}

impl ElectionPause {
    pub fn new(vote_syncs: watch::Receiver<VoteSync>) -> Self {
        Self(vote_syncs)
    }

    /// Whether the election in which this member has cast `vote` may yet be won.
    pub fn awaits_outcome(&self, vote: &Vote) -> bool {
        let is_paused = match *self.0.borrow() {
            VoteSync::NotYet => false,
            VoteSync::UnderWay => true,
            VoteSync::Done { at, took } => Instant::now() < pause_end(at, took),
        };
        is_paused && !vote.committed
    }

    /// Switches Raft's elections off for each pause.
    pub async fn keep_applying(mut self, raft: Raft) {
        loop {
            let sync = *self.0.borrow_and_update();
            raft.runtime_config().elect(matches!(sync, VoteSync::NotYet));
            if let VoteSync::Done { at, took } = sync {
                tokio::select! {
                    biased;
                    Ok(()) = self.0.changed() => continue,
                    () = sleep_until(pause_end(at, took)) => raft.runtime_config().elect(true),
                }
            }
            if self.0.changed().await.is_err() {
                return;
            }
        }
    }
}
