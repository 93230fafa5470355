//! What can be wrong with the settings.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use crate::state::registry::CLUSTER_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum InvalidSetting {
    #[error("{key} is {found}; it must be between {} and {}", allowed.start(), allowed.end())]
    OutOfRange { key: &'static str, found: u64, allowed: RangeInclusive<u64> },
    #[error(
        "tuning.highest_cluster_version holds the cluster at version {highest}, and this release follows only version \
         {CLUSTER_VERSION}; remove that key to upgrade, or run the older release again"
    )]
    VersionHeldBack { highest: u32 },
    #[error(transparent)]
    Raft(#[from] openraft::ConfigError),
}

pub(super) fn check_range(key: &'static str, found: u64, allowed: RangeInclusive<u64>) -> Result<(), InvalidSetting> {
    if allowed.contains(&found) { Ok(()) } else { Err(InvalidSetting::OutOfRange { key, found, allowed }) }
}
