//! RocksDB, holding the Raft log and the replicated tables behind one write-ahead log.
//!
//! One log means one order: whatever a crash keeps is a prefix of what was written. So only votes and log entries
//! are synced, and applied state is at worst applied again.

mod folder;
pub mod image;
mod log;
mod machine;
mod options;
mod syncer;
mod tail;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use folder::Folder;
pub use log::LogStore;
pub use machine::{Committed, Events, Machine, Replica};
use options::options;
use prost::Message;
use rocksdb::{ColumnFamily, DB, Direction, IteratorMode, Options, ReadOptions, WriteBatch};

use crate::state::{Row, Tables, belongs_in_snapshot};

/// Of the data folder, snapshots and backups.
pub const FORMAT: u32 = 1;

const LOG: &str = "log";
/// One holds the tables. A snapshot is unpacked into the other, and a single write then swaps them.
const TABLE_SETS: [&str; 2] = ["tables-0", "tables-1"];

// Keys of the default column family: this replica's own facts.
const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";
const POSITION: &[u8] = b"position";
const SNAPSHOT_TAKEN: &[u8] = b"snapshot-taken";
const TABLE_SET: &[u8] = b"table-set";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use the data folder {}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("the data folder {} is locked: another daemon is using it", .0.display())]
    Locked(PathBuf),
    #[error("the data folder {} has format {format}, and this release reads format {FORMAT}; run a newer release", path.display())]
    NewerFormat { path: PathBuf, format: u64 },
    #[error("cannot use the data folder {}: {cause}; run a newer release", path.display())]
    NewerCluster { path: PathBuf, cause: io::Error },
    #[error(
        "the data folder {} is damaged: {cause}. Move it aside, start this controller on an empty folder, and run \
         `berth cluster replace`; if no majority is left, `berth cluster restore` a backup",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
}

impl OpenError {
    fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }
}

pub struct Store {
    db: DB,
    folder: Folder,
    pub meters: crate::metrics::Meters,
}

impl Store {
    pub fn open(path: &Path) -> Result<(LogStore, Machine), OpenError> {
        let unusable = |cause| OpenError::Unusable { path: path.into(), cause };
        let folder = Folder::open(path)?;
        if folder.has_database {
            check_whole(&folder).map_err(|cause| OpenError::damaged(path, cause))?;
        }
        let db = DB::open_cf_with_opts(&options(), &folder.database, families())
            .map_err(|error| unusable(io::Error::other(error)))?;
        if !folder.has_database {
            folder.save_identity().map_err(unusable)?;
        }
        let store = Arc::new(Self { db, folder, meters: Default::default() });
        let machine = Machine::load(store.clone()).map_err(|cause| match cause.kind() {
            io::ErrorKind::Unsupported => OpenError::NewerCluster { path: path.into(), cause },
            _ => OpenError::damaged(path, cause),
        })?;
        Ok((LogStore::new(store), machine))
    }

    /// RocksDB aborts if a thread closes it, or compacts, while the process exits. It needs no closing to be whole.
    pub fn prepare_for_exit(self: Arc<Self>) {
        self.db.cancel_all_background_work(true);
        std::mem::forget(self);
    }

    pub fn member(&self) -> u64 {
        self.folder.member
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
    pub fn view(&self) -> io::Result<View<'_>> {
        let snapshot = self.db.snapshot();
        let set = usize::from(snapshot.get(TABLE_SET).map_err(io::Error::other)?.as_deref() == Some(&[1]));
        Ok(View { tables: self.family(TABLE_SETS[set]), set, snapshot })
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("all column families are opened")
    }

    fn read<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        self.db.get(key).map_err(io::Error::other)?.map(|bytes| Ok(M::decode(&*bytes)?)).transpose()
    }

    /// Visible at once, and durable after the next [`sync`](Self::sync).
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        self.db.write(batch).map_err(io::Error::other)
    }

    fn sync(&self) -> io::Result<()> {
        let (sequence, began) = (self.db.latest_sequence_number(), std::time::Instant::now());
        self.db.flush_wal(true).map_err(io::Error::other)?;
        self.meters.sync_seconds.observe(began.elapsed().as_secs_f64());
        self.folder.mark_synced(sequence)
    }
}

fn families() -> impl Iterator<Item = (&'static str, Options)> {
    [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, LOG].into_iter().chain(TABLE_SETS).map(|name| (name, options()))
}

/// Reads every record without writing, since opening for writing would discard whatever follows a damaged one.
fn check_whole(folder: &Folder) -> Result<(), Box<dyn std::error::Error>> {
    let db = DB::open_cf_with_opts_for_read_only(&options(), &folder.database, families(), false)?;
    let (recovered, synced) = (db.latest_sequence_number(), folder.synced_mark()?);
    if recovered < synced {
        let files = folder.log_files();
        return Err(format!(
            "records {} to {synced} were synced, but cannot be read from its log ({files})",
            recovered + 1
        )
        .into());
    }
    for family in families().filter_map(|(name, _)| db.cf_handle(name)) {
        let mut rows = db.raw_iterator_cf(family);
        rows.seek_to_first();
        while rows.valid() {
            rows.next();
        }
        rows.status()?;
    }
    Ok(())
}

pub struct View<'a> {
    snapshot: rocksdb::Snapshot<'a>,
    tables: &'a ColumnFamily,
    set: usize,
}

impl View<'_> {
    fn position(&self) -> io::Result<crate::schema::store::Position> {
        Ok(Message::decode(&*self.snapshot.get(POSITION).map_err(io::Error::other)?.unwrap_or_default())?)
    }

    fn rows(&self) -> impl Iterator<Item = io::Result<Row>> {
        let rows = self.snapshot.iterator_cf(self.tables, IteratorMode::Start).map(|row| row.map_err(io::Error::other));
        rows.filter(|row| row.as_ref().map_or(true, |(key, _)| belongs_in_snapshot(key)))
    }
}

impl<'a> Tables for View<'a> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.snapshot.get_cf(self.tables, key).map_err(io::Error::other)
    }

    fn scan<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'s, 'a> {
        let mut within_table = ReadOptions::default();
        within_table.set_iterate_upper_bound([first[0] + 1]);
        let rows =
            self.snapshot.iterator_cf_opt(self.tables, within_table, IteratorMode::From(first, Direction::Forward));
        rows.map(|row| row.map_err(io::Error::other))
    }
}
