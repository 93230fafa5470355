//! Why a data folder cannot be opened.

use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};

use rocksdb::ErrorKind;

use super::column_families::FORMAT;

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
    Damaged { path: PathBuf, cause: Damage },
}

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("its `identity` file is missing")]
    MissingIdentity,
    #[error("in `identity`: {}", .0.message())]
    InvalidIdentity(Box<toml::de::Error>),
    #[error(transparent)]
    Database(io::Error),
}

impl OpenError {
    pub(super) fn damaged(path: &Path, cause: Damage) -> Self {
        Self::Damaged { path: path.into(), cause }
    }

    /// Data that is wrong or missing is damage. A failure to read is not: it may pass, and the folder may be intact.
    pub(super) fn reading(path: &Path, cause: io::Error) -> Self {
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
            _ => Self::damaged(path, Damage::Database(cause)),
        }
    }
}
