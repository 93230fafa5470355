//! Checks a data folder without changing it, and then opens it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use rocksdb::{DB, Direction, IteratorMode, Options};

use super::codec;
use super::column_families::{FORMAT, LOG, POSITION, TABLE_SETS};
use super::error::OpenError;
use super::folder::{DataFolder, FolderIdentity};
use super::log::LogStore;
use super::options::options;
use super::replica::Replica;
use super::state_machine::StateMachine;
use super::store::Store;
use super::types::Membership;

/// A data folder that is locked and has been checked, but not changed, so an older release can still use it.
pub struct CheckedFolder {
    folder: DataFolder,
    /// The latest membership in its log.
    pub membership: Membership,
}

impl CheckedFolder {
    pub fn new(path: &Path) -> Result<Self, OpenError> {
        let folder = DataFolder::open(path)?;
        let membership = folder.has_database.then(|| verify_database(&folder)).transpose();
        Ok(Self {
            membership: membership.map_err(|cause| OpenError::reading(path, cause))?.unwrap_or_default(),
            folder,
        })
    }

    pub fn identity(&self) -> FolderIdentity {
        self.folder.identity
    }

    /// From here on, the folder has this release's format.
    pub fn open(self) -> Result<(LogStore, StateMachine), OpenError> {
        let (path, mut folder) = (self.folder.path.clone(), self.folder);
        let unusable = |cause| OpenError::Unusable { path: path.clone(), cause };
        if folder.identity.format < FORMAT {
            folder.identity.format = FORMAT;
            folder.save_identity(folder.identity).map_err(unusable)?;
        }
        let db = DB::open_cf_with_opts(&options(), &folder.database, families())
            .map_err(|error| unusable(io::Error::other(error)))?;
        if !folder.has_database {
            folder.save_identity(folder.identity).map_err(unusable)?;
        }
        let store = Arc::new(Store::new(db, folder));
        let replica = Replica::load(store.clone()).map_err(|cause| OpenError::reading(&path, cause))?;
        Ok((LogStore::new(store), StateMachine(Arc::new(replica))))
    }
}

fn families() -> impl Iterator<Item = (&'static str, Options)> {
    [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, LOG].into_iter().chain(TABLE_SETS).map(|name| (name, options()))
}

/// Reads every record without writing, since opening for writing would discard whatever follows a damaged one.
fn verify_database(folder: &DataFolder) -> io::Result<Membership> {
    let db = DB::open_cf_with_opts_for_read_only(&options(), &folder.database, families(), false);
    let db = db.map_err(io::Error::other)?;
    let (recovered, synced) = (db.latest_sequence_number(), folder.synced_mark()?);
    if recovered < synced {
        let files = Vec::from_iter(folder.log_files()?.iter().map(|path| path.display().to_string())).join(", ");
        let (first, files) = (recovered + 1, if files.is_empty() { "no file of it is left" } else { &files });
        return Err(io::Error::other(format!(
            "records {first} to {synced} were synced, but cannot be read from its log ({files})"
        )));
    }
    for family in families().filter_map(|(name, _)| db.cf_handle(name)) {
        let mut rows = db.raw_iterator_cf(family);
        rows.seek_to_first();
        while rows.valid() {
            rows.next();
        }
        rows.status().map_err(io::Error::other)?;
    }
    latest_membership(&db)
}

fn latest_membership(db: &DB) -> io::Result<Membership> {
    let position = db.get(POSITION).map_err(io::Error::other)?.unwrap_or_default();
    let position = codec::decode_position(Message::decode(&*position)?)?;
    let mut latest = position.last_membership.membership().clone();
    let unapplied = position.last_log_id.map_or(0, |id| id.index + 1).to_be_bytes();
    let log = db.cf_handle(LOG).expect("all column families are opened");
    for row in db.iterator_cf(log, IteratorMode::From(&unapplied, Direction::Forward)) {
        let entry = codec::decode_entry(Message::decode(&*row.map_err(io::Error::other)?.1)?)?;
        if let openraft::EntryPayload::Membership(membership) = entry.payload {
            latest = membership;
        }
    }
    Ok(latest)
}
