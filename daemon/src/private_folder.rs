//! Folders that hold a daemon's keys or its users' data.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

pub const OWNER_ONLY: u32 = 0o700;
/// Other users cannot list the folder, but can reach an entry in it whose own mode lets them.
pub const OTHERS_TRAVERSE: u32 = 0o711;

/// Making one of these private would break the host.
const SYSTEM_FOLDERS: [&str; 10] =
    ["/", "/dev/shm", "/etc", "/home", "/run", "/run/lock", "/tmp", "/var", "/var/lib", "/var/tmp"];

/// Makes the folder, or changes one that exists, so that it has `mode` whatever the umask.
pub fn create(path: &Path, mode: u32) -> io::Result<()> {
    create_if_missing(path)?;
    if SYSTEM_FOLDERS.map(Path::new).contains(&path.canonicalize()?.as_path()) {
        return Err(io::Error::other("the whole system shares it; name a folder inside it"));
    }
    let found = fs::metadata(path)?.permissions().mode();
    match fs::set_permissions(path, Permissions::from_mode(mode)) {
        // A mounted volume may belong to root and be open to this user through its group. That will do, if others have
        // no more access than `mode` gives.
        Err(_) if found & !mode & 0o007 == 0 => Ok(()),
        changed => changed.map_err(|cause| io::Error::new(cause.kind(), format!("cannot make it private: {cause}"))),
    }
}

/// Makes a private folder, or leaves an existing one as it is. Other users cannot write to the parents that it makes.
pub fn create_if_missing(path: &Path) -> io::Result<()> {
    path.parent().map(|parent| DirBuilder::new().recursive(true).mode(0o755).create(parent)).transpose()?;
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)
}
