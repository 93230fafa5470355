//! The agents that are connected to this leader.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_ledger::NodeName;
use berth_planner::Scheduler;
use berth_proto::v1;
use tokio::sync::{Notify, mpsc};

/// This many are worth a turn of their own, so that no user's turn begins with thousands.
const MANY_PULSES: usize = 256;

/// How the rest of the controller reaches the task that serves one agent.
pub struct SessionLink {
    /// Its orders may have changed.
    pub wake: Notify,
    /// A later session has taken its place.
    pub replaced: Notify,
    /// Its node was declared dead or removed while the connection stood still.
    pub lapsed: Notify,
    pub output_requests: mpsc::Sender<v1::OutputRequest>,
    pub load: Mutex<Option<v1::Load>>,
}

#[derive(Default)]
pub struct Sessions {
    links: Mutex<HashMap<NodeName, Arc<SessionLink>>>,
    /// Heartbeats with no news, which can wait for the scheduler's next turn.
    pulses: Mutex<Vec<(NodeName, Arc<SessionLink>)>>,
    many_pulses: Notify,
}

impl Sessions {
    fn links(&self) -> MutexGuard<'_, HashMap<NodeName, Arc<SessionLink>>> {
        self.links.lock().expect("no panic under this lock")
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

    pub fn count(&self) -> usize {
        self.links().len()
    }

    pub fn pulse(&self, node: NodeName, link: Arc<SessionLink>) {
        let mut pulses = self.pulses.lock().expect("no panic under this lock");
        pulses.push((node, link));
        if pulses.len() == MANY_PULSES {
            self.many_pulses.notify_one();
        }
    }

    pub async fn many_pulses(&self) {
        self.many_pulses.notified().await;
    }

    pub fn pass_on_pulses(&self, scheduler: &mut Scheduler) {
        let pulses = std::mem::take(&mut *self.pulses.lock().expect("no panic under this lock"));
        for (node, link) in pulses {
            if self.is_current(&node, &link) && scheduler.heartbeat(&node, None, None).is_err() {
                link.lapsed.notify_one();
            }
        }
    }

    /// `None` wakes them all.
    pub fn wake(&self, nodes: Option<Vec<NodeName>>) {
        let links = self.links();
        match nodes {
            Some(nodes) => nodes.iter().filter_map(|node| links.get(node)).for_each(|link| link.wake.notify_one()),
            None => links.values().for_each(|link| link.wake.notify_one()),
        }
    }
}
