//! What a transfer needs of the running agent.

use std::ffi::OsString;

use berth_client::PerUserLimit;
use tokio::sync::{broadcast, watch};

use crate::reconciler::{AttemptKey, NodeStatus};
use crate::storage::AttemptStore;

/// All that it takes to reach the output and input of this node's steps.
#[derive(Clone)]
pub struct OutputAccess {
    pub attempts: AttemptStore,
    pub status: watch::Receiver<NodeStatus>,
    /// Names each attempt that has new output or a new ending.
    pub activity: broadcast::Sender<AttemptKey>,
    /// The supervisor's command, which can also start a reader of a batch job's file.
    pub supervisor: Vec<OsString>,
    pub log_readers: PerUserLimit,
}
