//! The agents that are connected to this leader.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_ledger::NodeName;
use berth_proto::v1;
use tokio::sync::{Notify, mpsc};

/// How the rest of the controller reaches the task that serves one agent.
pub struct SessionLink {
    /// Its orders may have changed.
    pub wake: Notify,
    /// A later session has taken its place.
    pub replaced: Notify,
    pub output_requests: mpsc::Sender<v1::OutputRequest>,
    pub load: Mutex<Option<v1::Load>>,
    /// GPUs that an operator has resumed, of which the agent has not been told.
    pub mended_gpus: Mutex<Vec<String>>,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<NodeName, Arc<SessionLink>>>);

impl Sessions {
    fn links(&self) -> MutexGuard<'_, HashMap<NodeName, Arc<SessionLink>>> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn get(&self, node: &NodeName) -> Option<Arc<SessionLink>> {
        self.links().get(node).cloned()
    }

    pub fn insert(&self, node: NodeName, link: Arc<SessionLink>) {
        if let Some(earlier) = self.links().insert(node, link) {
            earlier.replaced.notify_one();
        }
    }

    pub fn is_current(&self, node: &NodeName, link: &Arc<SessionLink>) -> bool {
        self.get(node).is_some_and(|current| Arc::ptr_eq(&current, link))
    }

    pub fn remove(&self, node: &NodeName) {
        self.links().remove(node);
    }

    /// `None` wakes them all.
    pub(super) fn wake(&self, nodes: Option<Vec<NodeName>>) {
        let links = self.links();
        match nodes {
            Some(nodes) => nodes.iter().filter_map(|node| links.get(node)).for_each(|link| link.wake.notify_one()),
            None => links.values().for_each(|link| link.wake.notify_one()),
        }
    }
}
