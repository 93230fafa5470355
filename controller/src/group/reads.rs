//! A follower's reads share each call to the leader, so that no number of them crowds out a heartbeat.

use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tonic::Status;

use super::controller::{Controller, READ_TIMEOUT};
use crate::raft::Lane;
use crate::schema::peer::Checksum;

#[derive(Default)]
pub struct ReadIndexBatcher {
    waiting: Mutex<Vec<oneshot::Sender<Result<Checksum, Status>>>>,
    wanted: Notify,
}

impl Controller {
    /// With the leader's digest there. It is from a round that begins after this call, as a linearizable read needs.
    pub async fn leaders_read_index(&self) -> Result<Checksum, Status> {
        let (reply, index) = oneshot::channel();
        self.read_batcher.waiting.lock().expect("no panic under this lock").push(reply);
        self.read_batcher.wanted.notify_one();
        index.await.unwrap_or_else(|_| Err(self.no_leader()))
    }

    pub async fn keep_fetching_read_indexes(self: Arc<Self>) {
        loop {
            self.read_batcher.wanted.notified().await;
            let waiting = std::mem::take(&mut *self.read_batcher.waiting.lock().expect("no panic under this lock"));
            if !waiting.is_empty()
                && let Ok(index) = timeout(READ_TIMEOUT, self.ask_for_read_index()).await
            {
                waiting.into_iter().for_each(|reply| drop(reply.send(index.clone())));
            }
        }
    }

    async fn ask_for_read_index(&self) -> Result<Checksum, Status> {
        let Some(leader) = self.other_leader() else { return self.checksum_at(self.read_index().await?).await };
        let mut peer = self.peers.client(&leader.address, Lane::Control)?;
        Ok(self.unless_deposed(&leader, peer.read_index(self.integrity.header(leader.id))).await?.into_inner())
    }
}
