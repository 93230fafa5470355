//! The data folder's own small files: its lock, its identity, and the mark of what has been synced.

use std::fmt::Debug;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use berth_daemon::private_folder::{self, OWNER_ONLY};
use serde::{Deserialize, Serialize};

use super::column_families::FORMAT;
use super::error::{Damage, OpenError};

/// The `identity` file.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct FolderIdentity {
    pub format: u32,
    pub member: u64,
    /// Set once the folder has been found unfit for its group.
    pub withdrawn: Option<Withdrawal>,
    /// The next start sets the database aside, and takes a new id.
    pub rebuild: Option<RebuildCause>,
    /// The member that this folder belonged to before its last rebuild, and why that was made.
    pub replaces: Option<u64>,
    pub rebuilt: Option<RebuildCause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdrawal {
    RolledBack,
    Diverged,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RebuildCause {
    Automatic,
    Operator,
}

pub struct DataFolder {
    pub path: PathBuf,
    pub database: PathBuf,
    /// As it was at the start.
    pub identity: FolderIdentity,
    /// False until the first start has made the database.
    pub has_database: bool,
    synced: File,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let unusable = |cause| OpenError::Unusable { path: path.into(), cause };
        // The folder is private, since it holds the CA's key, and users' scripts and environments.
        private_folder::create(path, OWNER_ONLY).map_err(unusable)?;
        let stored = read_identity(path)?;
        let open = |name| File::options().read(true).write(true).create(true).truncate(false).open(path.join(name));
        let lock = open("lock").map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let (kept, former) = (
            stored.filter(|identity| identity.rebuild.is_none()),
            stored.filter(|identity| identity.rebuild.is_some()),
        );
        let folder = Self {
            path: path.into(),
            database: path.join("db"),
            identity: kept.unwrap_or_else(|| FolderIdentity {
                format: FORMAT,
                // The id is short enough to read aloud, and is never 0.
                member: 1_000_000_000 + crate::clocks::random() % 3_000_000_000,
                withdrawn: None,
                rebuild: None,
                replaces: former.map(|former| former.member),
                rebuilt: former.and_then(|former| former.rebuild),
            }),
            has_database: kept.is_some(),
            synced: open("synced").map_err(unusable)?,
            _lock: lock,
        };
        if let Some(former) = former {
            folder.set_aside(former.member).map_err(unusable)?;
        }
        if stored.is_none() && folder.synced_mark().map_err(unusable)? > 0 {
            return Err(OpenError::damaged(path, Damage::MissingIdentity));
        }
        Ok(folder)
    }

    /// Renames the database of a withdrawn member. If an earlier start did that and was then cut short, there is no
    /// database or a new one with nothing synced, and that is kept.
    fn set_aside(&self, member: u64) -> io::Result<()> {
        let first = self.path.join(format!("db.withdrawn-{member}"));
        let is_done = first.try_exists()? && (self.synced_mark()? == 0 || !self.database.try_exists()?);
        if !is_done {
            let mut names =
                std::iter::once(first.clone()).chain((2..).map(|n| first.with_added_extension(n.to_string())));
            let aside = names.find(|name| !name.exists()).expect("there is no last name");
            fs::rename(&self.database, &aside)?;
            tracing::warn!(
                "member {member}'s database is now {}; delete it once it is of no interest",
                aside.display()
            );
        }
        self.synced.set_len(0)?;
        self.synced.sync_all()
    }

    /// Written once the database exists, so that a folder with an identity and no database is known to be damaged.
    pub fn save_identity(&self, identity: FolderIdentity) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(toml::to_string(&identity).map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.path.join("identity"))?;
        File::open(&self.path)?.sync_all()?;
        File::open(self.path.join(".."))?.sync_all()
    }

    /// A file with no name, on the data folder's disk.
    pub fn spool(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.path)
    }

    /// Notes that the database is on disk up to this sequence number.
    ///
    /// RocksDB cannot tell a damaged record from the torn tail that a power cut leaves, and drops everything after
    /// either. This mark can. It is written after the sync that it describes, so it needs none of its own.
    pub fn mark_synced(&self, sequence: u64) -> io::Result<()> {
        self.synced.write_all_at(&sequence.to_be_bytes(), 0)
    }

    pub fn synced_mark(&self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.synced.read_at(&mut bytes, 0)?;
        Ok(u64::from_be_bytes(bytes))
    }

    /// The write-ahead log files, oldest first.
    pub fn log_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut logs = fs::read_dir(&self.database)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        logs.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        logs.sort();
        Ok(logs)
    }
}

fn read_identity(folder: &Path) -> Result<Option<FolderIdentity>, OpenError> {
    /// The format is read alone first, since a newer one may have changed every other field.
    #[derive(Deserialize)]
    struct Format {
        format: u64,
    }
    let bytes = match fs::read(folder.join("identity")) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(OpenError::Unusable { path: folder.join("identity"), cause }),
    };
    let damaged = |error: toml::de::Error| OpenError::damaged(folder, Damage::InvalidIdentity(Box::new(error)));
    match toml::from_slice::<Format>(&bytes).map_err(damaged)?.format {
        format if format > FORMAT.into() => Err(OpenError::NewerFormat { path: folder.into(), format }),
        _ => toml::from_slice(&bytes).map(Some).map_err(damaged),
    }
}
