//! What this leader has heard from each node. None of it is in the log, and its times are monotonic.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{AllocationId, Epoch, Ledger, Node, NodeName, Placement, Span, Time};

use crate::scheduler::liveness::clones::Challengers;
use crate::scheduler::{AttemptReport, Inventory, LivenessTimeouts};

/// A gap this long between two looks at the clock means that this process stood still.
const MIN_FREEZE: Span = Span::from_secs(2);
/// How long a silent node is waited for before its bookings are given up.
pub(crate) const SILENCE_GRACE: Span = Span::from_secs(600);

/// An agent's session with this leader.
pub(crate) struct Session {
    pub inventory: Inventory,
    pub attempts: BTreeMap<AllocationId, Vec<AttemptReport>>,
    pub open: bool,
    pub challengers: Challengers,
    /// The epoch whose request for results its report answers. `None` if the agent keeps no results.
    pub results_epoch: Option<Epoch>,
    /// For each attempt that the node had lost when it came back from a silence: when it was last heard before.
    pub lost_in_silence: BTreeMap<AllocationId, Time>,
}

/// What this leader knows of a silent node.
#[derive(Clone, Copy)]
struct Silence {
    since: Time,
    /// Moved later by any time in which no leader was listening.
    unheard_since: Time,
}

pub(crate) struct NodeSessions {
    now: Time,
    timers: LivenessTimeouts,
    /// The latest of each node. A closed one is kept for the endings that it reported.
    sessions: BTreeMap<NodeName, Session>,
    /// For nodes that are not silent.
    last_heard: BTreeMap<NodeName, Time>,
    by_last_heard: BTreeSet<(Time, NodeName)>,
    silences: BTreeMap<NodeName, Silence>,
    /// When nodes last came back from a silence.
    returned: BTreeMap<NodeName, Time>,
    took_over: Time,
    /// How much of this epoch had passed by the last entry before that.
    epoch_age: Span,
    /// No node is silent before this, whenever it was last heard.
    fresh_deadline: Time,
}

impl NodeSessions {
    pub fn new(ledger: &Ledger, now: Time, timers: LivenessTimeouts) -> Self {
        let (sessions, last_heard, by_last_heard, silences, returned) = Default::default();
        let (took_over, fresh_deadline) = (now, now + timers.silent_after);
        let header = ledger.header();
        let epoch_age = if header.restored { Span::ZERO } else { header.time.since(header.epoch.began()) };
        let mut contacts = Self {
            now,
            timers,
            sessions,
            last_heard,
            by_last_heard,
            silences,
            returned,
            took_over,
            epoch_age,
            fresh_deadline,
        };
        for node in ledger.fleet().nodes() {
            match (node.condition.silent, node.condition.dead) {
                (false, _) => contacts.heard(&node.spec.name),
                (true, false) if node.condition.lost => contacts.count_silence_from(&node.spec.name, SILENCE_GRACE),
                (true, false) => contacts.count_silence_from(&node.spec.name, node.condition.silent_for),
                (true, true) => {}
            }
        }
        contacts
    }

    /// True if this process has been frozen, in which case the nodes are not to blame for their silence.
    pub fn advance(&mut self, now: Time) -> bool {
        let froze = now.since(self.now) > MIN_FREEZE;
        let before = std::mem::replace(&mut self.now, now);
        if froze {
            for silence in self.silences.values_mut() {
                silence.unheard_since = silence.unheard_since + now.since(before);
            }
            self.fresh_deadline = now + self.timers.silent_after;
        }
        froze
    }

    pub fn heard(&mut self, node: &NodeName) {
        if self.silences.contains_key(node) {
            self.returned.insert(node.clone(), self.now);
        }
        self.stop_timing(node);
        self.last_heard.insert(node.clone(), self.now);
        self.by_last_heard.insert((self.now, node.clone()));
    }

    /// Returns how long ago it was last heard.
    pub fn fell_silent(&mut self, node: &NodeName) -> Span {
        let unheard = self.last_heard.get(node).map_or(Span::ZERO, |&heard| self.now.since(heard));
        self.stop_timing(node);
        // However short the timers are, nodes that fall silent together are all marked before the first is lost.
        let most = self.timers.dead_after.millis().saturating_sub(self.heartbeat_timeout().millis());
        let counted = self.timers.silent_after.min(Span::from_millis(most));
        self.silences.insert(node.clone(), Silence { since: self.now, unheard_since: self.now - counted });
        unheard
    }

    /// For a silence that began before this leader did.
    pub fn count_silence_from(&mut self, node: &NodeName, so_far: Span) {
        self.stop_timing(node);
        self.silences.insert(node.clone(), Silence { since: self.now - so_far, unheard_since: self.now - so_far });
    }

    /// Each silent node, with how long it has been unheard while a leader was listening.
    pub fn silences(&self) -> impl Iterator<Item = (&NodeName, Span)> {
        self.silences.iter().map(|(node, silence)| (node, self.now.since(silence.unheard_since)))
    }

    /// How long a silence lasts before the node is lost.
    pub fn time_to_loss(&self, expected_back: bool) -> Span {
        self.timers.dead_after.max(if expected_back { SILENCE_GRACE } else { Span::ZERO })
    }

    /// A node that the ledger has never heard of is waited for as long as a silent one, counting from the restore.
    pub fn has_waited_for_unknown_nodes(&self) -> bool {
        self.epoch_age + self.time_as_leader() >= self.time_to_loss(true) && self.is_past_takeover_grace()
    }

    /// How long this leader has led.
    pub fn time_as_leader(&self) -> Span {
        self.now.since(self.took_over)
    }

    /// It is connected, and has been back for long enough that any node which was cut off with it would be too.
    pub fn is_stably_connected(&self, node: &NodeName) -> bool {
        self.is_connected(node) && self.returned.get(node).is_none_or(|&at| at + self.timers.silent_after <= self.now)
    }

    pub fn forget(&mut self, node: &NodeName) {
        self.stop_timing(node);
        self.sessions.remove(node);
        self.returned.remove(node);
    }

    fn stop_timing(&mut self, node: &NodeName) {
        self.silences.remove(node);
        if let Some(time) = self.last_heard.remove(node) {
            self.by_last_heard.remove(&(time, node.clone()));
        }
    }

    /// Nodes that have just passed their deadline.
    pub fn overdue(&self) -> Vec<NodeName> {
        let is_overdue =
            |(heard, _): &&(Time, NodeName)| (*heard + self.timers.silent_after).max(self.fresh_deadline) <= self.now;
        self.by_last_heard.iter().take_while(is_overdue).map(|(_, node)| node.clone()).collect()
    }

    /// False while a node that was silent before a takeover or a freeze may be back, and not yet heard.
    pub fn is_past_takeover_grace(&self) -> bool {
        self.fresh_deadline <= self.now
    }

    pub fn is_past_silence_grace(&self, node: &NodeName) -> bool {
        self.silences.get(node).is_some_and(|silence| silence.since + SILENCE_GRACE <= self.now)
    }

    /// More than a third of the fleet fell silent lately, so the fault is probably on the controllers' side.
    pub fn is_mass_silence(&self) -> bool {
        let lately = self.silences.values().filter(|silence| self.now < silence.since + SILENCE_GRACE).count();
        lately >= 2 && lately * 3 > self.last_heard.len() + self.silences.len()
    }

    pub fn open(&mut self, node: NodeName, session: Session) {
        // A large fleet takes a while to find a new leader. Each node can add to that time once.
        if self.sessions.insert(node, session).is_none() && !self.is_past_takeover_grace() {
            self.fresh_deadline =
                self.fresh_deadline.max(self.now + Span::from_millis(self.timers.silent_after.millis() / 3));
        }
    }

    pub fn session(&self, node: &NodeName) -> Option<&Session> {
        self.sessions.get(node)
    }

    pub fn session_mut(&mut self, node: &NodeName) -> Option<&mut Session> {
        self.sessions.get_mut(node)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn last_heard(&self, node: &NodeName) -> Option<Time> {
        self.last_heard.get(node).copied()
    }

    /// For a node with no session: whether an agent that followed the last leader may still be looking for this one.
    pub fn may_be_reconnecting(&self, node: &NodeName) -> bool {
        let agents = self.last_heard.len();
        let search = self.timers.heartbeat_interval(agents) + self.timers.reconnect_spread(agents) + Span::from_secs(4);
        self.last_heard(node).is_some_and(|takeover| self.now <= takeover + search)
    }

    /// Work starts only where its agent would hear of it at once.
    pub fn is_connected(&self, node: &NodeName) -> bool {
        self.sessions.get(node).is_some_and(|session| session.open)
            && self.last_heard.get(node).is_some_and(|&heard| self.now <= heard + self.heartbeat_timeout())
    }

    /// How long after one heartbeat the next is late.
    fn heartbeat_timeout(&self) -> Span {
        self.timers.heartbeat_interval(self.sessions.len()) + Span::from_secs(2)
    }

    pub fn reaches(&self, node: &Node) -> bool {
        self.is_connected(&node.spec.name)
    }

    pub fn reaches_all(&self, placement: &Placement) -> bool {
        placement.shares.iter().all(|share| self.is_connected(&share.node))
    }
}
