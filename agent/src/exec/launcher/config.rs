//! How this node runs jobs.

use std::ffi::OsString;

use berth_ledger::NodeSpec;

use crate::Scripts;
use crate::devices::gate::Gate;

/// The settings and hardware that every launch on this node uses.
pub struct NodeConfig {
    pub spec: NodeSpec,
    pub gate: Gate,
    pub allowed_users: Vec<String>,
    pub scripts: Scripts,

    /// The command that starts a supervisor.
    pub supervisor: Vec<OsString>,
    /// Where jobs get their certificates.
    pub socket: Option<String>,
}
