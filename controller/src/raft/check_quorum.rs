//! Pauses the appends of a leader that no majority answers. If it could send but not hear, they would block every
//! election.
//!
//! openraft has such a check too, but it acts the moment that the lease expires, so one slow sync would cost an
//! election.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;

use super::handle::Raft;

#[derive(Clone, Default)]
pub struct CheckQuorum(Arc<AtomicBool>);

impl CheckQuorum {
    pub fn is_paused(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// A leader that gets no answers sends for `timeout`, pauses for as long, and so on. It keeps trying because the
    /// others may only be down.
    pub async fn keep_checking(self, raft: Raft, timeout: Duration) {
        let mut elected = None;
        loop {
            let alone = raft.server_metrics().borrow_watched().membership_config.voter_ids().count() == 1;
            let unanswered_for = raft.as_leader().ok().filter(|_| !alone).map(|leader| {
                let term = leader.to_committed_leader_id();
                elected.take_if(|(earlier, _)| *earlier != term);
                let (_, since) = elected.get_or_insert((term, std::time::Instant::now()));
                leader.last_quorum_acked().map_or(since.elapsed(), |at| at.elapsed())
            });
            let is_paused = unanswered_for.is_some_and(|time| {
                let periods = time.as_millis() / timeout.as_millis();
                periods % 2 == 1
            });
            self.0.store(is_paused, Ordering::Relaxed);
            tokio::time::sleep(timeout / 20).await;
        }
    }
}
