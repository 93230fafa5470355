//! How the leader and the rest of the controller reach the tasks that serve agents' sessions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_ledger::NodeName;
use berth_proto::v1;
use tokio::sync::{Notify, mpsc};

use crate::leader::core::{SessionEvent, SessionId};

/// This many pulses get a turn of their own, so that no user's turn begins with thousands.
const MANY_PULSES: usize = 256;

pub struct SessionLink {
    pub id: SessionId,
    pub node: NodeName,
    /// Its orders may have changed.
    pub wake: Notify,
    /// See [`SessionEvent::Replaced`].
    pub replaced: Notify,
    /// See [`SessionEvent::Lapsed`].
    pub lapsed: Notify,
    pub output_requests: mpsc::Sender<v1::OutputRequest>,
    load: Mutex<Option<v1::Load>>,
}

impl SessionLink {
    pub fn set_load(&self, load: Option<v1::Load>) {
        *self.load.lock().expect("no panic under this lock") = load;
    }

    /// As of the agent's last heartbeat.
    pub fn load(&self) -> Option<v1::Load> {
        self.load.lock().expect("no panic under this lock").clone()
    }
}

#[derive(Default)]
pub struct SessionLinks {
    links: Mutex<Links>,
    /// Heartbeats with no news, which wait for the scheduler's next turn.
    pulses: Mutex<Vec<(NodeName, SessionId)>>,
    many_pulses: Notify,
}

#[derive(Default)]
struct Links {
    last_id: u64,
    by_id: HashMap<SessionId, Arc<SessionLink>>,
    /// Only those that the core has opened.
    by_node: HashMap<NodeName, Arc<SessionLink>>,
}

impl SessionLinks {
    fn links(&self) -> MutexGuard<'_, Links> {
        self.links.lock().expect("no panic under this lock")
    }

    fn pulses(&self) -> MutexGuard<'_, Vec<(NodeName, SessionId)>> {
        self.pulses.lock().expect("no panic under this lock")
    }

    /// The session must call [`unregister`](Self::unregister) when it ends.
    pub fn register(&self, node: NodeName, output_requests: mpsc::Sender<v1::OutputRequest>) -> Arc<SessionLink> {
        let mut links = self.links();
        links.last_id += 1;
        let link = Arc::new(SessionLink {
            id: SessionId(links.last_id),
            node,
            wake: Notify::new(),
            replaced: Notify::new(),
            lapsed: Notify::new(),
            output_requests,
            load: Mutex::default(),
        });
        links.by_id.insert(link.id, link.clone());
        link
    }

    pub fn unregister(&self, link: &SessionLink) {
        let mut links = self.links();
        links.by_id.remove(&link.id);
        if links.by_node.get(&link.node).is_some_and(|current| current.id == link.id) {
            links.by_node.remove(&link.node);
        }
    }

    /// The session that speaks for a node.
    pub fn get(&self, node: &NodeName) -> Option<Arc<SessionLink>> {
        self.links().by_node.get(node).cloned()
    }

    /// How many nodes have a session.
    pub fn count(&self) -> usize {
        self.links().by_node.len()
    }

    pub fn push_pulse(&self, link: &SessionLink) {
        let mut pulses = self.pulses();
        pulses.push((link.node.clone(), link.id));
        if pulses.len() == MANY_PULSES {
            self.many_pulses.notify_one();
        }
    }

    pub(super) async fn many_pulses(&self) {
        self.many_pulses.notified().await;
    }

    pub(super) fn take_pulses(&self) -> Vec<(NodeName, SessionId)> {
        std::mem::take(&mut *self.pulses())
    }

    pub(super) fn on_event(&self, session: SessionId, event: SessionEvent) {
        let mut links = self.links();
        let Some(link) = links.by_id.get(&session).cloned() else { return };
        match event {
            SessionEvent::Opened => drop(links.by_node.insert(link.node.clone(), link)),
            SessionEvent::Replaced => link.replaced.notify_one(),
            SessionEvent::Lapsed => link.lapsed.notify_one(),
            SessionEvent::Challenged => link.wake.notify_one(),
        }
    }

    pub(super) fn wake(&self, nodes: &[NodeName]) {
        let links = self.links();
        nodes.iter().filter_map(|node| links.by_node.get(node)).for_each(|link| link.wake.notify_one());
    }

    pub(super) fn wake_all(&self) {
        self.links().by_node.values().for_each(|link| link.wake.notify_one());
    }
}
