//! The open database, and consistent views of its tables.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use prost::Message;
use rocksdb::{ColumnFamily, DB, Direction, IteratorMode, ReadOptions, WriteBatch};

use super::column_families::{PEER_MARKS, POSITION, TABLE_SET, TABLE_SETS};
use super::folder::{DataFolder, FolderIdentity};
use crate::counters::Counters;
use crate::schema::store::{SyncMark, SyncMarks};
use crate::state::{Row, Tables, belongs_in_snapshot};

pub struct Store {
    pub(super) db: DB,
    folder: DataFolder,
    identity: Mutex<FolderIdentity>,
    at_start: SyncMark,
    synced: AtomicU64,
    pub counters: Counters,
}

impl Store {
    pub(super) fn new(db: DB, folder: DataFolder) -> Self {
        // Opening has flushed all that it recovered.
        let synced = db.latest_sequence_number();
        let at_start = SyncMark { run: crate::clocks::random(), at_start: synced, now: synced };
        let identity = Mutex::new(folder.identity);
        Self { db, folder, identity, at_start, synced: synced.into(), counters: Default::default() }
    }

    /// RocksDB aborts if a thread closes it, or compacts, while the process exits. Its files are intact without a
    /// close.
    pub fn prepare_for_exit(self: Arc<Self>) {
        self.db.cancel_all_background_work(true);
        std::mem::forget(self);
    }

    pub fn member(&self) -> u64 {
        self.folder.identity.member
    }

    pub fn identity(&self) -> FolderIdentity {
        self.folder.identity
    }

    /// Returns once the change is on disk. It is for the next start: [`identity`](Self::identity) stays as it is.
    pub fn edit_identity(&self, edit: impl FnOnce(&mut FolderIdentity)) -> io::Result<()> {
        let mut identity = self.identity.lock().expect("no panic under this lock");
        edit(&mut identity);
        self.folder.save_identity(*identity)
    }

    pub fn sync_mark(&self) -> SyncMark {
        SyncMark { now: self.synced.load(Ordering::Acquire), ..self.at_start }
    }

    pub fn peer_marks(&self) -> io::Result<SyncMarks> {
        Ok(self.read(PEER_MARKS)?.unwrap_or_default())
    }

    /// These are not synced, since a power cut only makes this controller remember a little less.
    pub fn save_peer_marks(&self, marks: &SyncMarks) -> io::Result<()> {
        self.db.put(PEER_MARKS, marks.encode_to_vec()).map_err(io::Error::other)
    }

    pub fn spool(&self) -> io::Result<std::fs::File> {
        self.folder.spool()
    }

    /// The bytes that are free on its disk, and the disk's size.
    pub fn disk_space(&self) -> io::Result<(u64, u64)> {
        let disk = nix::sys::statvfs::statvfs(&self.folder.database)?;
        Ok((disk.blocks_available() * disk.fragment_size(), disk.blocks() * disk.fragment_size()))
    }

    /// The tables as they are now, whatever is written later.
    pub fn view(&self) -> io::Result<TablesView<'_>> {
        let snapshot = self.db.snapshot();
        let set = usize::from(snapshot.get(TABLE_SET).map_err(io::Error::other)?.as_deref() == Some(&[1]));
        Ok(TablesView { tables: self.family(TABLE_SETS[set]), set, snapshot })
    }

    pub(super) fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("all column families are opened")
    }

    pub(super) fn read<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        self.db.get(key).map_err(io::Error::other)?.map(|bytes| Ok(M::decode(&*bytes)?)).transpose()
    }

    /// Visible at once, and durable after the next [`sync`](Self::sync).
    pub(super) fn write(&self, batch: WriteBatch) -> io::Result<()> {
        self.db.write(batch).map_err(io::Error::other)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        let (sequence, began) = (self.db.latest_sequence_number(), std::time::Instant::now());
        self.db.flush_wal(true).map_err(io::Error::other)?;
        self.counters.sync_seconds.observe(began.elapsed().as_secs_f64());
        self.synced.fetch_max(sequence, Ordering::Release);
        self.folder.mark_synced(sequence)
    }
}

pub struct TablesView<'a> {
    pub(super) snapshot: rocksdb::Snapshot<'a>,
    pub(super) tables: &'a ColumnFamily,
    pub(super) set: usize,
}

impl TablesView<'_> {
    pub(super) fn position(&self) -> io::Result<crate::schema::store::Position> {
        Ok(Message::decode(&*self.snapshot.get(POSITION).map_err(io::Error::other)?.unwrap_or_default())?)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = io::Result<Row>> {
        let rows = self.snapshot.iterator_cf(self.tables, IteratorMode::Start).map(|row| row.map_err(io::Error::other));
        rows.filter(|row| row.as_ref().map_or(true, |(key, _)| belongs_in_snapshot(key)))
    }
}

impl<'a> Tables for TablesView<'a> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.snapshot.get_cf(self.tables, key).map_err(io::Error::other)
    }

    fn scan<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'s, 'a> {
        self.scan_before(first, &[first[0] + 1])
    }

    /// With a bound, RocksDB does not step over the deleted rows that lie past it.
    fn scan_before<'s>(&'s self, first: &[u8], end: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'s, 'a> {
        let mut bounded = ReadOptions::default();
        bounded.set_iterate_upper_bound(end);
        let rows = self.snapshot.iterator_cf_opt(self.tables, bounded, IteratorMode::From(first, Direction::Forward));
        rows.map(|row| row.map_err(io::Error::other))
    }
}
