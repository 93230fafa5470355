//! The folder of the GPUs' locks. Anyone who can open a lock can keep its GPU out of service, so only the agent's user
//! may open them.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use berth_daemon::private_folder::{self, OWNER_ONLY};
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use nix::unistd::Uid;

use crate::os::files;

const ROOT_LOCK_FOLDER: &str = "/run/lock/berth";

/// The folder to use if the settings name none. Root's is made only when a GPU needs it. Another user gets one beside
/// root's if that can be made, and otherwise `fallback`.
pub fn default(fallback: PathBuf) -> PathBuf {
    let uid = Uid::effective();
    if uid.is_root() {
        return ROOT_LOCK_FOLDER.into();
    }
    let own = PathBuf::from(format!("{ROOT_LOCK_FOLDER}-{uid}"));
    if secure(&own).is_ok() { own } else { fallback }
}

/// Makes the folder, and keeps all other users out. Any of them may have made a folder, a file or a link with its name
/// first.
pub fn secure(folder: &Path) -> io::Result<()> {
    let is_foreign = |found: &Metadata| !is_ours(found) && found.uid() != 0;
    match files::if_present(fs::symlink_metadata(folder))?.filter(is_foreign) {
        Some(found) if found.is_dir() => {
            let opened = OpenOptions::new().read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW).open(folder)?;
            fchown(&opened, Some(Uid::effective().as_raw()), None)?;
        }
        Some(_) => fs::rename(folder, folder.with_added_extension(uuid::Uuid::new_v4().to_string()))?,
        None => {}
    }
    private_folder::create_if_missing(folder)?;
    // Once it is ours, the sticky bit of the folder above keeps others from putting a link in its place.
    if is_foreign(&fs::symlink_metadata(folder)?) {
        return Err(io::Error::other("another user has just taken its name"));
    }
    private_folder::create(folder, OWNER_ONLY)
}

pub fn is_ours(found: &Metadata) -> bool {
    found.uid() == Uid::effective().as_raw()
}

/// Whether no other user can have this file open. Release 0.1.0 let everybody open its locks.
pub fn is_private(found: &Metadata) -> bool {
    found.is_file() && found.nlink() == 1 && is_ours(found) && found.mode() & 0o077 == 0
}
