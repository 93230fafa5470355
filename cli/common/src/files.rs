//! Reads files up to a size limit, writes them atomically, and finds the user's own folders.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use berth_formats::encoding::decode;
use berth_formats::fleet::{self, FleetFile};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::failure::{Context, Failure, Result};
use crate::terminal;

pub const MAX_SETTINGS_MIB: u64 = 1;
pub const MAX_SCRIPT_MIB: u64 = 1;
const MAX_POLICY_MIB: u64 = 8;
pub const MAX_FLEET_MIB: u64 = 64;

/// The modes of files that only their owner may read, and that anyone may.
pub const PRIVATE_MODE: u32 = 0o600;
pub const PUBLIC_MODE: u32 = 0o644;

pub fn read_from(source: impl Read, name: impl Display, limit_mib: u64) -> Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes).malformed(format_args!("cannot read {name}"))?;
    if bytes.len() as u64 > limit {
        return Err(Failure::usage(format_args!("{name} is larger than the limit of {limit_mib} MiB")));
    }
    Ok(bytes)
}

pub fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let file = File::open(path).malformed(format_args!("cannot read {}", path.display()))?;
    read_from(file, path.display(), limit_mib)
}

pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    Ok(decode(&read(path, limit_mib)?).malformed(path.display())?.into_owned())
}

pub fn read_settings<T: DeserializeOwned>(path: &Path) -> Result<T> {
    berth_formats::settings::parse(&read_text(path, MAX_SETTINGS_MIB)?).malformed(path.display())
}

/// Parses a fleet file, and prints its warnings.
pub fn parse_fleet(text: &str, name: impl Display) -> Result<FleetFile> {
    let fleet = fleet::parse(text).malformed(&name)?;
    terminal::warn_about(name, &fleet.warnings);
    Ok(fleet)
}

pub fn read_fleet(path: &Path) -> Result<FleetFile> {
    parse_fleet(&read_text(path, MAX_FLEET_MIB)?, path.display())
}

pub fn read_policy(path: &Path) -> Result<berth_ledger::Policy> {
    fleet::parse_policy(&read_text(path, MAX_POLICY_MIB)?).malformed(path.display())
}

/// Resolves `path` relative to the folder that holds `file`.
pub fn beside(file: &Path, path: impl AsRef<Path>) -> PathBuf {
    file.parent().unwrap_or(file).join(path)
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).context(format_args!("cannot resolve the path {:?}", path.display().to_string()))
}

/// Makes a folder that other users cannot write to, whatever the umask is.
pub fn make_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(path)
        .context(format_args!("cannot make the folder {}", path.display()))
}

/// Replaces a file atomically, so that a reader sees either the old contents or the new.
pub fn replace(path: &Path, contents: &str) -> Result<()> {
    let written = write_temporary(path, contents, PUBLIC_MODE).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).context(format_args!("cannot write {}", path.display()))
}

/// Writes a new file atomically, and fails if the file exists.
pub fn create(path: &Path, contents: &str, mode: u32) -> Result<()> {
    let written = write_temporary(path, contents, mode).and_then(|file| Ok(file.persist_noclobber(path)?));
    written.map(drop).context(format_args!("cannot write {}", path.display()))
}

fn write_temporary(path: &Path, contents: &str, mode: u32) -> std::io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(beside(path, "."))?;
    file.write_all(contents.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn config_folder() -> Option<PathBuf> {
    user_folder("XDG_CONFIG_HOME", ".config")
}

pub fn state_folder() -> Result<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state").ok_or_else(|| Failure::failed("you have no home folder: set HOME"))
}

fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let base = match path_variable(variable).filter(|path| path.is_absolute()) {
        Some(named) => named,
        None => std::env::home_dir()?.join(under_home),
    };
    Some(base.join("berth"))
}

/// The path in an environment variable. An empty variable counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let failure = read_from(std::io::repeat(b'x'), "the script", 1).unwrap_err();
        assert_eq!((failure.status(), &*failure.message), (2, "the script is larger than the limit of 1 MiB"));
        assert_eq!(read_from(std::io::repeat(b'x').take(1 << 20), "the script", 1).unwrap().len(), 1 << 20);
    }

    #[test]
    fn create_never_overwrites() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        create(&path, "first", PRIVATE_MODE).unwrap();
        assert!(create(&path, "second", PRIVATE_MODE).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
