//! How this node runs jobs.

use std::ffi::OsString;

use berth_ledger::NodeSpec;
use tokio::sync::watch;

use crate::Scripts;
use crate::devices::gate::Gate;

/// How jobs are run here.
pub struct NodeConfig {
    pub spec: NodeSpec,
    pub gate: Gate,
    pub allowed_users: Vec<String>,
    pub scripts: Scripts,
    /// Why the health check last failed, if it did.
    pub health: watch::Receiver<Option<String>>,
    pub supervisor: Vec<OsString>,
    /// Where jobs get their certificates.
    pub socket: Option<String>,
}
