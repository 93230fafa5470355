//! This controller's copy of the committed state: in memory and in the tables, which change together.

use std::io::{self, BufReader, BufWriter, Read};
use std::sync::{Arc, RwLock};

use berth_ledger::{Allocation, NodeName};
use openraft::EntryPayload;
use prost::Message;
use rocksdb::WriteBatch;
use tokio::sync::{broadcast, oneshot, watch};

use super::column_families::{POSITION, SNAPSHOT_TAKEN, TABLE_SET, TABLE_SETS};
use super::digests::RecentDigests;
use super::store::{Store, TablesView};
use super::types::{LogEntry, Position, SnapshotBytes, StoredMembership};
use super::{codec, image};
use crate::state::registry::{Registry, belongs_in_backup};
use crate::state::{Declined, ReadersOpenings, State};

const INSTALL_BATCH_BYTES: usize = 4 << 20;

/// Cheap to clone.
#[derive(Clone)]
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
    /// The size of the rows that were written with them.
    pub bytes: usize,
}

/// This controller's copy of the committed state.
pub struct Replica {
    pub store: Arc<Store>,
    pub openings: ReadersOpenings,
    /// `apply` holds this for writing until the tables agree with it again.
    committed: RwLock<Committed>,
    digests: watch::Sender<RecentDigests>,
    revisions: watch::Sender<u64>,
    events: broadcast::Sender<Events>,
    registry: watch::Sender<Registry>,
    nodes_to_tell: broadcast::Sender<Vec<NodeName>>,
}

fn poisoned() -> io::Error {
    io::Error::other("applying an entry panicked")
}

impl Replica {
    pub(super) fn load(store: Arc<Store>) -> io::Result<Self> {
        let view = store.view()?;
        let committed = Committed { state: State::load(&view)?, position: codec::decode_position(view.position()?)? };
        drop(view);
        let replica = Self {
            store,
            openings: ReadersOpenings::default(),
            digests: watch::Sender::default(),
            revisions: watch::Sender::new(committed.state.revision()),
            events: broadcast::Sender::new(256),
            registry: watch::Sender::new(committed.state.registry.clone()),
            nodes_to_tell: broadcast::Sender::new(1024),
            committed: RwLock::new(committed),
        };
        replica.note_digest(&replica.committed.read().expect("nobody else has it yet"));
        Ok(replica)
    }

    /// Reads a snapshot of the state and the tables at one instant. `apply` goes on meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&Committed, &TablesView) -> io::Result<T>) -> io::Result<T> {
        let committed = self.committed.read().map_err(|_| poisoned())?;
        let (snapshot, tables) = (committed.clone(), self.store.view()?);
        drop(committed);
        read(&snapshot, &tables)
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

    pub(super) fn apply(&self, entries: Vec<LogEntry>) -> io::Result<Vec<Option<Declined>>> {
        let mut committed = self.committed.write().map_err(|_| poisoned())?;
        let mut results = Vec::new();
        let mut nodes = Vec::new();
        let (mut events, mut bytes) = (Vec::new(), 0);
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
                    effects.diffs.iter().for_each(|diff| self.store.counters.count(diff));
                    if matches!(declined, Some(Declined::Refused(_))) {
                        self.store.counters.refused_plans.inc();
                    }
                }
            }
            committed.position.last_log_id = Some(entry.log_id);
            batch.put(POSITION, codec::encode_position(&committed.position).encode_to_vec());
            bytes += batch.size_in_bytes();
            self.store.write(batch)?;
            self.note_digest(&committed);
            results.push(declined);
        }
        self.announce(&committed);
        if !events.is_empty() {
            let _ = self.events.send(Events { after, allocations: events.into(), bytes });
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
            let before = std::mem::replace(announced, now.clone());
            let has_new_signing = !Arc::ptr_eq(&before.signing, &now.signing);
            // The pointers are compared first only because that is cheap.
            let has_new_revocations =
                !Arc::ptr_eq(&before.general, &now.general) && before.general.revocations != now.general.revocations;
            has_new_signing || has_new_revocations
        });
    }

    pub(super) fn install(&self, position: Position, bytes: impl Read) -> io::Result<()> {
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

        let mut committed = self.committed.write().map_err(|_| poisoned())?;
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
        let _ = self.events.send(Events { after: committed.state.revision(), allocations: Arc::default(), bytes: 0 });
        drop(committed);
        store.sync()
    }
}
