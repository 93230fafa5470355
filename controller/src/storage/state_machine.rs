//! The Raft state machine: applies committed proposals to the state in memory and to the tables on disk.
//!
//! The tables are always whole on disk, so a snapshot is only a sync. Its bytes are streamed from them on demand.

use std::io::{self, BufReader, BufWriter, Read};
use std::sync::{Arc, RwLock};

use berth_ledger::{Allocation, NodeName};
use futures::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, OptionalSend, RaftSnapshotBuilder};
use prost::Message;
use rocksdb::WriteBatch;
use tokio::sync::{broadcast, oneshot, watch};
use tokio::task::spawn_blocking;

use super::digests::RecentDigests;
use super::layout::{POSITION, SNAPSHOT_TAKEN, TABLE_SET, TABLE_SETS};
use super::store::{Store, TablesView};
use super::types::{LogEntry, LogId, Position, Snapshot, SnapshotBytes, StoredMembership, Types};
use super::{codec, image};
use crate::state::registry::{Registry, belongs_in_backup};
use crate::state::{Declined, State};

/// This many entries are applied at most each time that the lock is taken.
const APPLY_BATCH: usize = 64;
const INSTALL_BATCH_BYTES: usize = 4 << 20;

pub struct Committed {
    pub state: State,
    pub position: Position,
}

impl Committed {
    /// The log index of the last entry applied.
    pub fn index(&self) -> u64 {
        self.position.last_log_id.map_or(0, |id| id.index)
    }
}

/// Changes that were applied together: each allocation as it was after one.
#[derive(Clone)]
pub struct Events {
    /// The revision before the first.
    pub after: u64,
    pub allocations: Arc<[Arc<Allocation>]>,
}

/// This controller's copy of the committed state.
pub struct Replica {
    pub store: Arc<Store>,
    /// `apply` holds this for writing until the tables agree with it again.
    committed: RwLock<Committed>,
    digests: watch::Sender<RecentDigests>,
    revisions: watch::Sender<u64>,
    events: broadcast::Sender<Events>,
    registry: watch::Sender<Registry>,
    nodes_to_tell: broadcast::Sender<Vec<NodeName>>,
}

impl Replica {
    /// Reads the state and the tables at one instant. It holds up `apply`, so `read` must be brief.
    pub fn read<T>(&self, read: impl FnOnce(&Committed, &TablesView) -> io::Result<T>) -> io::Result<T> {
        let committed = self.committed.read().map_err(|_| io::Error::other("applying an entry panicked"))?;
        read(&committed, &self.store.view()?)
    }

    /// Wakes as entries are applied.
    pub fn digests(&self) -> watch::Receiver<RecentDigests> {
        self.digests.subscribe()
    }

    fn note_digest(&self, Committed { state, position }: &Committed) {
        if let Some(id) = position.last_log_id {
            self.digests.send_modify(|digests| digests.push(id.index, state.digest()));
        }
    }

    /// Wakes when an allocation has changed.
    pub fn revisions(&self) -> watch::Receiver<u64> {
        self.revisions.subscribe()
    }

    /// Each batch of changes as it is applied. After a snapshot comes an empty batch, with a gap in the revisions
    /// before it.
    pub fn events(&self) -> broadcast::Receiver<Events> {
        self.events.subscribe()
    }

    /// The latest registry, which can be read without waiting for `apply`. It wakes only when the revocations or the
    /// signing change.
    pub fn registry(&self) -> watch::Receiver<Registry> {
        self.registry.subscribe()
    }

    /// The nodes whose orders may have changed, as entries are applied.
    pub fn nodes_to_tell(&self) -> broadcast::Receiver<Vec<NodeName>> {
        self.nodes_to_tell.subscribe()
    }

    /// The tables at this instant, as an image that is produced while it is read. A backup has an `authority`.
    pub async fn image(&self, authority: Vec<u8>) -> io::Result<(Position, SnapshotBytes)> {
        let (reader, writer) = io::pipe()?;
        let (send_position, position) = oneshot::channel();
        let store = self.store.clone();
        // A failure cuts the image short, which its reader finds from the checksum.
        std::thread::spawn(move || -> io::Result<()> {
            let view = store.view()?;
            let _ = send_position.send(view.position());
            let is_left_out = |(key, _): &(Box<[u8]>, _)| !authority.is_empty() && !belongs_in_backup(key);
            image::write(
                BufWriter::new(writer),
                &authority,
                view.rows().filter(|row| !row.as_ref().is_ok_and(is_left_out)),
            )
        });
        Ok((codec::decode_position(position.await.map_err(io::Error::other)??)?, Box::new(reader)))
    }

    fn apply(&self, entries: Vec<LogEntry>) -> io::Result<Vec<Option<Declined>>> {
        let mut committed = self.committed.write().map_err(|_| io::Error::other("applying an entry panicked"))?;
        let (mut results, mut nodes, mut events) = (Vec::new(), Vec::new(), Vec::new());
        let after = committed.state.revision();
        for entry in entries {
            let view = self.store.view()?;
            let mut batch = WriteBatch::default();
            let mut declined = None;
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(membership) => {
                    committed.position.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
                EntryPayload::Normal(proposal) => {
                    let effects = committed.state.apply(&proposal.0, &view)?;
                    for (key, value) in effects.rows {
                        match value {
                            Some(value) => batch.put_cf(view.tables, key, value),
                            None => batch.delete_cf(view.tables, key),
                        }
                    }
                    nodes.extend(effects.nodes_to_tell);
                    events.extend(effects.events);
                    declined = effects.declined;
                    effects.revised.iter().for_each(|revised| self.store.meters.count(revised));
                    if matches!(declined, Some(Declined::Refused(_))) {
                        self.store.meters.refused_plans.inc();
                    }
                }
            }
            committed.position.last_log_id = Some(entry.log_id);
            batch.put(POSITION, codec::encode_position(&committed.position).encode_to_vec());
            self.store.write(batch)?;
            self.note_digest(&committed);
            results.push(declined);
        }
        self.announce(&committed);
        if !events.is_empty() {
            let _ = self.events.send(Events { after, allocations: events.into() });
        }
        if !nodes.is_empty() {
            let _ = self.nodes_to_tell.send(nodes);
        }
        Ok(results)
    }

    fn announce(&self, committed: &Committed) {
        let revision = committed.state.revision();
        self.revisions.send_if_modified(|announced| std::mem::replace(announced, revision) != revision);
        let now = &committed.state.registry;
        self.registry.send_if_modified(|announced| {
            let was = std::mem::replace(announced, now.clone());
            !Arc::ptr_eq(&was.signing, &now.signing)
                || !Arc::ptr_eq(&was.general, &now.general) && was.general.revocations != now.general.revocations
        });
    }

    fn install(&self, position: Position, bytes: impl Read) -> io::Result<()> {
        tracing::info!("installing the leader's snapshot");
        let store = &self.store;
        let old_set = store.view()?.set;
        let (old, new) = (store.family(TABLE_SETS[old_set]), store.family(TABLE_SETS[1 - old_set]));
        let clear = |batch: &mut WriteBatch, family| batch.delete_range_cf(family, [0], [u8::MAX]);
        let mut batch = WriteBatch::default();
        clear(&mut batch, new);
        image::read(BufReader::new(bytes), |key, value| {
            batch.put_cf(new, key, value);
            if batch.size_in_bytes() > INSTALL_BATCH_BYTES { store.write(std::mem::take(&mut batch)) } else { Ok(()) }
        })?;
        store.write(batch)?;

        let mut committed = self.committed.write().map_err(|_| io::Error::other("applying an entry panicked"))?;
        // Drop the old state first, since there may be no memory for both.
        committed.state = State::default();
        let state = State::load(&TablesView { snapshot: store.db.snapshot(), tables: new, set: 1 - old_set });
        if state.is_err() {
            committed.state = State::load(&store.view()?)?;
        }
        let state = state?;

        let mut swap = WriteBatch::default();
        swap.put(TABLE_SET, [1 - old_set as u8]);
        swap.put(POSITION, codec::encode_position(&position).encode_to_vec());
        swap.put(SNAPSHOT_TAKEN, []);
        clear(&mut swap, old);
        store.write(swap)?;
        *committed = Committed { state, position };
        self.note_digest(&committed);
        self.announce(&committed);
        let _ = self.events.send(Events { after: committed.state.revision(), allocations: Arc::default() });
        drop(committed);
        store.sync()
    }
}

#[derive(Clone)]
pub struct StateMachine(pub Arc<Replica>);

impl StateMachine {
    pub(super) fn load(store: Arc<Store>) -> io::Result<Self> {
        let view = store.view()?;
        let committed = Committed { state: State::load(&view)?, position: codec::decode_position(view.position()?)? };
        drop(view);
        let (revisions, nodes_to_tell) = (watch::Sender::new(committed.state.revision()), broadcast::Sender::new(1024));
        let registry = watch::Sender::new(committed.state.registry.clone());
        let (committed, events) = (RwLock::new(committed), broadcast::Sender::new(256));
        let digests = watch::Sender::default();
        let replica = Replica { store, committed, digests, revisions, events, registry, nodes_to_tell };
        replica.note_digest(&replica.committed.read().expect("nobody else has it yet"));
        Ok(Self(Arc::new(replica)))
    }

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
