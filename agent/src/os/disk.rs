//! How large a file system is, and how much of it is left.

use std::path::Path;

/// Sizes in bytes.
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub fn space(path: &Path) -> Option<Space> {
    let disk = nix::sys::statvfs::statvfs(path).ok().filter(|disk| disk.blocks() > 0)?;
    Some(Space { free: disk.blocks_available() * disk.fragment_size(), total: disk.blocks() * disk.fragment_size() })
}
