//! What a supervisor and its step runners know of their attempt.

use std::path::PathBuf;
use std::time::Duration;

use crate::storage::{AttemptFolder, LaunchPlan};

pub struct Job {
    pub folder: AttemptFolder,
    /// Where a batch script is put for its user.
    pub script: PathBuf,
    pub plan: LaunchPlan,
}

impl Job {
    pub fn node(&self) -> &str {
        self.plan.assignment.share.as_ref().map_or("", |share| &share.name)
    }

    pub fn grace(&self) -> Duration {
        Duration::from_millis(self.plan.assignment.grace_ms)
    }
}
