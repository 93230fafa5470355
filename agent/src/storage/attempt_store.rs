//! The folder that holds each attempt's folder.

use std::path::{Path, PathBuf};

use super::attempt_folder::AttemptFolder;
use super::launch_plan::LaunchPlan;
use crate::Error;
use crate::os::files;
use crate::reconciler::{AttemptKey, AttemptRecord};

#[derive(Clone)]
pub struct AttemptStore(pub(super) PathBuf);

impl AttemptStore {
    pub fn under(data: &Path) -> Self {
        Self(data.join("attempts"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn folder(&self, key: AttemptKey) -> AttemptFolder {
        AttemptFolder(self.0.join(key.to_string()))
    }

    /// Finds a folder by the printed form of its attempt's key.
    pub fn named(&self, name: &str) -> Option<AttemptFolder> {
        (!name.is_empty()).then(|| AttemptFolder(self.0.join(name)))
    }

    pub fn folders(&self) -> Result<impl Iterator<Item = AttemptFolder> + use<>, Error> {
        Ok(files::entries(&self.0)?.into_iter().filter(|path| path.is_dir()).map(AttemptFolder))
    }

    pub fn records(&self) -> Result<Vec<AttemptRecord>, Error> {
        self.folders()?.filter_map(|folder| files::load(&folder.record()).transpose()).collect()
    }

    /// The plans of the attempts that may still have processes.
    pub fn plans(&self) -> Result<Vec<LaunchPlan>, Error> {
        self.folders()?.filter_map(|folder| folder.read_plan().transpose()).collect()
    }
}
