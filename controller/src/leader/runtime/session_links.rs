//! The leader's directory of agents' sessions: the link that each is relayed over, and its node's load.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_ledger::NodeName;
use berth_proto::v1;
use prost::Message;
use tokio::sync::{Notify, mpsc};

use crate::leader::core::{Followers, LinkId, SessionEvent, SessionId};
use crate::schema::peer::RelayBatch;

/// This many pulses get a turn of their own, so that no user's turn begins with thousands.
const MANY_PULSES: usize = 256;
/// Further events are dropped. A session that misses its end is told again after its next pulse.
const MAX_QUEUED_EVENTS: usize = 16_384;
/// Requests for output wait for a moving agent, up to this many and for this long.
const MAX_WAITING_REQUESTS: usize = 64;
const MOVE_PATIENCE: Duration = Duration::from_secs(3);

/// What the leader has to tell one session, unasked.
pub enum LinkEvent {
    Lapsed,
    /// To this member.
    Move(u64),
    OutputRequest(Box<v1::OutputRequest>),
}

#[derive(Default)]
pub struct SessionLinks {
    directory: Mutex<Directory>,
    /// Heartbeats with no news, which wait for the scheduler's next turn.
    pulses: Mutex<Vec<(NodeName, SessionId)>>,
    many_pulses: Notify,
}

#[derive(Default)]
struct Directory {
    last_link: u64,
    links: BTreeMap<LinkId, Link>,
    /// Only those that the core has opened.
    by_node: HashMap<NodeName, SessionId>,
    moving: HashMap<NodeName, Moving>,
}

struct Link {
    events: mpsc::Sender<(u64, LinkEvent)>,
    began: Instant,
    last_batch: Instant,
    room: usize,
    sessions: HashMap<u64, Relayed>,
}

#[derive(Clone)]
struct Relayed {
    node: NodeName,
    /// It stays encoded, since few are ever read.
    load: Option<Vec<u8>>,
}

struct Moving {
    since: Instant,
    load: Option<Vec<u8>>,
    output_requests: Vec<v1::OutputRequest>,
}

impl Moving {
    fn is_expected(&self) -> bool {
        self.since.elapsed() < MOVE_PATIENCE
    }
}

impl Directory {
    fn send(&self, session: SessionId, event: LinkEvent) -> bool {
        self.links.get(&session.link).is_some_and(|link| link.events.try_send((session.number, event)).is_ok())
    }

    fn relayed(&self, session: SessionId) -> Option<&Relayed> {
        self.links.get(&session.link)?.sessions.get(&session.number)
    }
}

/// What the links do.
impl SessionLinks {
    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().expect("no panic under this lock")
    }

    fn pulses(&self) -> MutexGuard<'_, Vec<(NodeName, SessionId)>> {
        self.pulses.lock().expect("no panic under this lock")
    }

    /// Returns the link's events, by session. They end when the same member makes another link.
    pub fn add_link(&self, member: u64) -> (LinkId, mpsc::Receiver<(u64, LinkEvent)>) {
        let (mut directory, now) = (self.directory(), Instant::now());
        directory.last_link += 1;
        let id = LinkId { number: directory.last_link, member };
        let (events, receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        directory.links.retain(|link, _| link.member != member);
        directory.links.insert(id, Link { events, began: now, last_batch: now, room: 0, sessions: HashMap::new() });
        (id, receiver)
    }

    pub fn remove_link(&self, id: LinkId) {
        let mut directory = self.directory();
        directory.links.remove(&id);
        directory.by_node.retain(|_, session| session.link != id);
    }

    /// Takes a batch's pulses and loads, before its news goes to the core. Returns the sessions that have closed.
    pub fn record(&self, id: LinkId, batch: &mut RelayBatch) -> Vec<(u64, NodeName)> {
        let mut directory = self.directory();
        let Directory { links, by_node, .. } = &mut *directory;
        let Some(link) = links.get_mut(&id) else { return Vec::new() };
        (link.last_batch, link.room) = (Instant::now(), batch.room as usize);
        for news in &mut batch.news {
            if let Ok(node) = news.node.parse() {
                link.sessions.insert(news.session, Relayed { node, load: news.load.take() });
            }
        }
        let mut pulses = self.pulses();
        for pulse in batch.pulses.drain(..) {
            if let Some(relayed) = link.sessions.get_mut(&pulse.session) {
                relayed.load = pulse.load;
                pulses.push((relayed.node.clone(), SessionId { link: id, number: pulse.session }));
            }
        }
        if pulses.len() >= MANY_PULSES {
            self.many_pulses.notify_one();
        }
        let close = |number: u64| {
            let node = link.sessions.remove(&number)?.node;
            if by_node.get(&node) == Some(&SessionId { link: id, number }) {
                by_node.remove(&node);
            }
            Some((number, node))
        };
        batch.closed.drain(..).filter_map(close).collect()
    }
}

/// What the rest of the controller asks.
impl SessionLinks {
    /// How many nodes have a session.
    pub fn count(&self) -> usize {
        self.directory().by_node.len()
    }

    /// As of the agent's last heartbeat. `None` if the node has no session, or its agent reports no load.
    pub fn load(&self, node: &NodeName) -> Option<v1::Load> {
        let directory = self.directory();
        let load = match directory.by_node.get(node) {
            Some(&session) => &directory.relayed(session)?.load,
            None => &directory.moving.get(node).filter(|moving| moving.is_expected())?.load,
        };
        v1::Load::decode(load.as_deref()?).ok()
    }

    /// False if the node's agent is out of reach.
    pub fn request_output(&self, node: &NodeName, request: v1::OutputRequest) -> bool {
        let mut directory = self.directory();
        if let Some(&session) = directory.by_node.get(node) {
            return directory.send(session, LinkEvent::OutputRequest(Box::new(request)));
        }
        let has_room =
            |moving: &&mut Moving| moving.is_expected() && moving.output_requests.len() < MAX_WAITING_REQUESTS;
        directory.moving.get_mut(node).filter(has_room).map(|moving| moving.output_requests.push(request)).is_some()
    }

    /// For [`Followers::room`].
    pub(super) fn room_of_followers(&self, leader: u64) -> BTreeMap<u64, usize> {
        let is_settled = |link: &Link| {
            link.began.elapsed() >= Duration::from_millis(Followers::SETTLED_AFTER.millis())
                && link.last_batch.elapsed() < Duration::from_secs(1)
        };
        let directory = self.directory();
        let links = directory.links.iter().filter(|(id, link)| id.member != leader && is_settled(link));
        links.map(|(id, link)| (id.member, link.room)).collect()
    }
}

/// What the scheduler's thread does.
impl SessionLinks {
    pub(super) async fn many_pulses(&self) {
        self.many_pulses.notified().await;
    }

    pub(super) fn take_pulses(&self) -> Vec<(NodeName, SessionId)> {
        std::mem::take(&mut *self.pulses())
    }

    pub(super) fn on_event(&self, session: SessionId, event: SessionEvent) {
        let mut directory = self.directory();
        let Some(Relayed { node, load }) = directory.relayed(session).cloned() else { return };
        match event {
            SessionEvent::Opened => {
                let moving = directory.moving.remove(&node).filter(Moving::is_expected);
                for request in moving.into_iter().flat_map(|moving| moving.output_requests) {
                    directory.send(session, LinkEvent::OutputRequest(Box::new(request)));
                }
                directory.by_node.insert(node, session);
            }
            SessionEvent::Lapsed => _ = directory.send(session, LinkEvent::Lapsed),
            SessionEvent::Move(member) => {
                directory.by_node.remove(&node);
                directory.moving.insert(node, Moving { since: Instant::now(), load, output_requests: Vec::new() });
                directory.send(session, LinkEvent::Move(member));
            }
        }
    }
}
