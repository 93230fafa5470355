//! Linearizable reads, which any member can serve from its own replica.

use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::errors::{LinearizableReadError, RaftError};
use tokio::time::timeout;
use tonic::Status;

use super::controller::Controller;
use crate::raft::Lane;
use crate::schema::peer::Checksum;

/// How long a read waits for a quorum before it says that there is none.
const READ_TIMEOUT: Duration = Duration::from_millis(1500);

impl Controller {
    /// The log index that a replica must have applied to have every acknowledged write. Only a leader can say.
    pub async fn read_index(&self) -> Result<u64, Status> {
        loop {
            self.integrity.await_fit().await?;
            match self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
                Ok(linearizer) => return Ok(linearizer.read_log_id().index()),
                // One slow round of heartbeats is not yet a lost quorum.
                Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) if self.leads_a_majority() => {}
                Err(_) => return Err(self.no_leader()),
            }
        }
    }

    /// Waits until this replica has every write that was acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Status> {
        let wait = async {
            self.integrity.check_fit()?;
            let (index, leaders_checksum) = match self.other_leader() {
                Some(_) => {
                    let checksum = self.read_batcher.join_next_batch().await.map_err(|_| self.no_leader())??;
                    (checksum.index, Some(checksum))
                }
                None => (self.read_index().await?, None),
            };
            self.raft.wait(None).applied_index_at_least(Some(index), "read").await.map_err(|_| self.no_leader())?;
            // A different digest starts a comparison, and the read waits for its result.
            if let Some(checksum) = leaders_checksum {
                self.integrity.check_against(checksum);
            }
            self.integrity.await_fit().await
        };
        timeout(READ_TIMEOUT, wait).await.unwrap_or_else(|_| Err(self.no_leader()))
    }

    pub async fn keep_fetching_read_indexes(self: Arc<Self>) {
        loop {
            let batch = self.read_batcher.next_batch().await;
            if let Ok(index) = timeout(READ_TIMEOUT, self.ask_for_read_index()).await {
                batch.into_iter().for_each(|waiter| drop(waiter.send(index.clone())));
            }
        }
    }

    async fn ask_for_read_index(&self) -> Result<Checksum, Status> {
        let Some(leader) = self.other_leader() else { return self.checksum_at(self.read_index().await?).await };
        let mut peer = self.peers.client(&leader.address, Lane::Control)?;
        Ok(self.unless_deposed(&leader, peer.read_index(self.integrity.header(leader.id))).await?.into_inner())
    }
}
