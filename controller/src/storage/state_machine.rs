//! The replica as openraft's state machine.
//!
//! The tables are always whole on disk, so a snapshot is only a sync. Its bytes are streamed from them on demand.

use std::io;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{OptionalSend, RaftSnapshotBuilder};
use rocksdb::WriteBatch;
use tokio::task::spawn_blocking;

use super::column_families::SNAPSHOT_TAKEN;
use super::replica::{Committed, Replica};
use super::types::{LogId, Position, Snapshot, SnapshotBytes, StoredMembership, Types};

/// This many entries are applied at most each time that the lock is taken.
const APPLY_BATCH: usize = 64;

#[derive(Clone)]
pub struct StateMachine(pub Arc<Replica>);

impl StateMachine {
    async fn snapshot(&self) -> io::Result<Snapshot> {
        let (meta, snapshot) = self.0.image(Vec::new()).await?;
        Ok(Snapshot { meta, snapshot })
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotBytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot().await?;
        let store = self.0.store.clone();
        let mut batch = WriteBatch::default();
        batch.put(SNAPSHOT_TAKEN, []);
        spawn_blocking(move || store.write(batch).and_then(|()| store.sync())).await??;
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotBytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.0.read(|Committed { position, .. }, _| Ok((position.last_log_id, position.last_membership.clone())))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut batches = entries.ready_chunks(APPLY_BATCH);
        while let Some(batch) = batches.next().await {
            let (entries, responders): (Vec<_>, Vec<_>) = batch.into_iter().collect::<io::Result<_>>()?;
            let replica = self.0.clone();
            let results = spawn_blocking(move || replica.apply(entries)).await??;
            for (responder, declined) in responders.into_iter().zip(results) {
                if let Some(responder) = responder {
                    responder.send(declined);
                }
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Position, snapshot: SnapshotBytes) -> io::Result<()> {
        let (replica, position) = (self.0.clone(), meta.clone());
        spawn_blocking(move || replica.install(position, snapshot)).await?
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.0.store.db.get(SNAPSHOT_TAKEN).map_err(io::Error::other)? {
            Some(_) => self.snapshot().await.map(Some),
            None => Ok(None),
        }
    }
}
