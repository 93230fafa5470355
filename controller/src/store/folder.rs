//! The data folder's own small files: its lock, its identity, and the mark of what has been synced.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use super::{FORMAT, OpenError};

pub struct Folder {
    pub database: PathBuf,
    pub member: u64,
    /// False until the first start has made the database.
    pub has_database: bool,
    path: PathBuf,
    synced: File,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let unusable = |cause| OpenError::Unusable { path: path.into(), cause };
        // It holds users' scripts and environments.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let identity = read_identity(path)?;
        let open = |name| File::options().read(true).write(true).create(true).truncate(false).open(path.join(name));
        let lock = open("lock").map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let folder = Self {
            database: path.join("db"),
            // Small enough to read out, and never 0.
            member: identity.unwrap_or_else(|| 1_000_000_000 + crate::clocks::random() % 3_000_000_000),
            has_database: identity.is_some(),
            path: path.into(),
            synced: open("synced").map_err(unusable)?,
            _lock: lock,
        };
        if identity.is_none() && folder.synced_mark().map_err(unusable)? > 0 {
            return Err(OpenError::damaged(path, "its `identity` file is missing"));
        }
        Ok(folder)
    }

    /// Written once the database exists, so that a folder with an identity and no database is known to be damaged.
    pub fn save_identity(&self) -> io::Result<()> {
        let mut file = self.scratch_file()?;
        write!(file, "format = {FORMAT}\nmember = {}\n", self.member)?;
        file.as_file().sync_all()?;
        file.persist(self.path.join("identity"))?;
        File::open(&self.path)?.sync_all()?;
        File::open(self.path.join(".."))?.sync_all()
    }

    fn scratch_file(&self) -> io::Result<tempfile::NamedTempFile> {
        tempfile::NamedTempFile::new_in(&self.path)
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

    /// The write-ahead log files, for naming in an error.
    pub fn log_files(&self) -> String {
        let paths = fs::read_dir(&self.database).into_iter().flatten().flatten().map(|entry| entry.path());
        let logs = paths.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
        Vec::from_iter(logs.map(|path| path.display().to_string())).join(", ")
    }
}

fn read_identity(folder: &Path) -> Result<Option<u64>, OpenError> {
    let text = match fs::read_to_string(folder.join("identity")) {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(OpenError::Unusable { path: folder.join("identity"), cause }),
    };
    let number = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = ")?.parse::<u64>().ok());
        value.ok_or_else(|| OpenError::damaged(folder, format!("its `identity` file has no {key}")))
    };
    match number("format")? {
        format if format > FORMAT.into() => Err(OpenError::NewerFormat { path: folder.into(), format }),
        _ => number("member").map(Some),
    }
}
