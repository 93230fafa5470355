//! Remembers the controllers' latest addresses, so that the cluster is still found after all those in the settings
//! have been replaced.

use std::path::{Path, PathBuf};

use berth_client::{Address, trust};
use berth_proto::convert;

use crate::failure::Result;
use crate::files;

/// A file with an address on each line.
pub struct KnownMembers(PathBuf);

impl KnownMembers {
    /// The members are kept in the user's state folder, because the client file may be shared, read-only or managed by
    /// a tool. The name depends on the file's list of controllers, so editing that list discards what was remembered.
    pub fn of_client_file(path: &Path, named: &[Address]) -> Result<Self> {
        let key = format!("{}\n{}", files::absolute(path)?.display(), convert::to_strings(named).join(","));
        Ok(Self(files::state_folder()?.join("members").join(&trust::digest(key.as_bytes())[..32])))
    }

    pub fn in_data_folder(data: &Path) -> Self {
        Self(data.join("members"))
    }

    pub fn load(&self) -> Vec<Address> {
        let text = files::read_text(&self.0, files::MAX_SETTINGS_MIB).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn save(&self, members: &[Address]) -> Result<()> {
        if let Some(folder) = self.0.parent() {
            files::make_folder(folder)?;
        }
        files::replace(&self.0, &String::from_iter(members.iter().map(|member| format!("{member}\n"))))
    }
}
