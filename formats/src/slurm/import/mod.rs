//! Turns a Slurm site's configuration into a fleet file and a policy.

mod error;
mod lines;
mod nodes;
mod policy;
mod skipped;

pub use error::{ImportError, LineError};
pub use lines::{Line, parse_lines};
pub use skipped::SkippedSetting;
use skipped::SkippedSettings;

use crate::fleet::{self, policy_text};

#[derive(Clone, Debug)]
pub struct Imported {
    /// The text of a fleet file, which includes the policy.
    pub fleet: String,
    pub policy: String,
    pub nodes: usize,
    pub skipped: Vec<SkippedSetting>,
}

/// The caller must have replaced each `Include` line with the lines of its files.
pub fn import(slurm: &[Line], gres: &[Line]) -> Result<Imported, ImportError> {
    let mut skipped = SkippedSettings::default();
    let nodes = nodes::read(slurm, gres, &mut skipped)?;
    let policy = policy_text(&policy::read(slurm, &nodes, &mut skipped)?.with_changed_keys_set());
    let fleet = format!("{policy}{}", nodes::tables(&nodes));
    fleet::parse(&fleet).map_err(ImportError::InvalidFleet)?;
    Ok(Imported { fleet, policy, nodes: nodes.len(), skipped: skipped.into_list() })
}
