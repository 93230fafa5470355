//! Checks a data folder without changing it, and then opens it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use rocksdb::{DB, Direction, ErrorKind, IteratorMode, Options};

use super::codec;
use super::folder::{DataFolder, FolderIdentity};
use super::{FORMAT, LOG, LogStore, POSITION, StateMachine, Store, TABLE_SETS, options};
use crate::raft::Membership;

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
        "the data folder {} is damaged: {cause}. Follow \"Replace a lost disk\" in docs/operations.md, which ends in \
         `berth cluster replace`; if no majority is left, `berth cluster restore` a backup",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
}

impl OpenError {
    pub(super) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }

    /// Only what was read and is wrong, or is gone, is damage. A failure to read may pass, and the folder be whole.
    fn reading(path: &Path, cause: io::Error) -> Self {
        let failed_to_read = match cause.get_ref().and_then(|inner| inner.downcast_ref::<rocksdb::Error>()) {
            // RocksDB calls a table that it could not open corrupt, and only its text tells why.
            Some(error) if error.as_ref().contains("No such file or directory") => false,
            Some(error) if error.as_ref().contains("IO error") => true,
            Some(error) => {
                !matches!(error.kind(), ErrorKind::Corruption | ErrorKind::NotFound | ErrorKind::InvalidArgument)
            }
            None => cause.raw_os_error().is_some(),
        };
        match cause.kind() {
            io::ErrorKind::Unsupported => Self::NewerCluster { path: path.into(), cause },
            _ if failed_to_read => Self::Unusable { path: path.into(), cause },
            _ => Self::damaged(path, cause),
        }
    }
}

/// A folder that is locked and whole, and that an older release can still use.
pub struct CheckedFolder {
    folder: DataFolder,
    /// The latest in its log.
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
        let machine = StateMachine::load(store.clone()).map_err(|cause| OpenError::reading(&path, cause))?;
        Ok((LogStore::new(store), machine))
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
