//! Times each sync of a vote, so that `raft::election_pause` can stretch elections to suit the disk.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Copy, Default)]
pub enum VoteSync {
    #[default]
    NotYet,
    UnderWay,
    Done {
        at: Instant,
        took: Duration,
    },
}

#[derive(Clone, Default)]
pub(super) struct VoteSyncTimer(Arc<watch::Sender<VoteSync>>);

impl VoteSyncTimer {
    pub async fn time<T>(&self, sync: impl Future<Output = T>) -> T {
        let began = Instant::now();
        self.0.send_replace(VoteSync::UnderWay);
        let result = sync.await;
        self.0.send_replace(VoteSync::Done { at: Instant::now(), took: began.elapsed() });
        result
    }

    pub fn subscribe(&self) -> watch::Receiver<VoteSync> {
        self.0.subscribe()
    }
}
