//! Measures how long each node has gone unheard. Time in which no leader was listening does not count.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Ledger, NodeName, Span, Time};

use super::timeouts::LivenessTimeouts;

/// A longer gap between two looks at the clock means that this process was frozen.
const MIN_FREEZE: Span = Span::from_secs(2);
/// How long a silent node is waited for before its bookings are given up.
const SILENCE_GRACE: Span = Span::from_secs(600);
/// What an agent may need to reconnect, beyond its heartbeat interval and its place in the spread.
const RECONNECT_MARGIN: Span = Span::from_secs(4);

/// What this leader knows of a silent node.
#[derive(Clone, Copy)]
struct Silence {
    since: Time,
    /// Moved later by any time in which no leader was listening.
    unheard_since: Time,
}

pub struct SilenceTimers {
    now: Time,
    timeouts: LivenessTimeouts,
    /// For the nodes that are not silent.
    last_heard: BTreeMap<NodeName, Time>,
    by_last_heard: BTreeSet<(Time, NodeName)>,
    /// Nodes whose agents have to dial again through no fault of theirs. None is silent before its time here.
    awaited: BTreeMap<NodeName, Time>,
    silences: BTreeMap<NodeName, Silence>,
    /// When each node last came back from a silence.
    returned: BTreeMap<NodeName, Time>,
    took_over: Time,
    /// How much of this epoch had passed by the last entry before the takeover.
    epoch_age: Span,
    /// After a takeover or a freeze, no node is silent before this time, whenever it was last heard.
    takeover_grace_end: Time,
}

/// Recording.
impl SilenceTimers {
    pub(super) fn new(ledger: &Ledger, now: Time, timeouts: LivenessTimeouts) -> Self {
        let header = ledger.header();
        let mut timers = Self {
            now,
            timeouts,
            last_heard: BTreeMap::new(),
            by_last_heard: BTreeSet::new(),
            awaited: BTreeMap::new(),
            silences: BTreeMap::new(),
            returned: BTreeMap::new(),
            took_over: now,
            epoch_age: if header.restored { Span::ZERO } else { header.time.since(header.epoch.began()) },
            takeover_grace_end: now + timeouts.silent_after,
        };
        for node in ledger.fleet().nodes() {
            let (name, condition) = (&node.spec.name, &node.condition);
            if !condition.silent {
                timers.record_heartbeat(name);
            } else if !condition.dead {
                timers.resume_silence(name, if condition.lost { SILENCE_GRACE } else { condition.silent_for });
            }
        }
        timers
    }

    /// True if this process has been frozen.
    pub(super) fn advance(&mut self, now: Time) -> bool {
        let elapsed = now.since(self.now);
        self.now = now;
        let was_frozen = elapsed > MIN_FREEZE;
        if was_frozen {
            for silence in self.silences.values_mut() {
                silence.unheard_since = silence.unheard_since + elapsed;
            }
            self.takeover_grace_end = now + self.timeouts.silent_after;
        }
        was_frozen
    }

    /// The grace goes on for as long as new nodes keep arriving. `unheard` of those that were up are still missing.
    ///
    /// The followers' sessions are resumed at once. A node that comes later had to dial again, and so may the missing.
    pub(super) fn extend_takeover_grace(&mut self, unheard: usize) {
        if !self.is_past_takeover_grace() {
            let dialling = if self.time_as_leader() > RECONNECT_MARGIN { unheard } else { 0 };
            let extension =
                Span::from_millis(self.timeouts.silent_after.millis() / 3) + LivenessTimeouts::time_to_dial(dialling);
            self.takeover_grace_end = self.takeover_grace_end.max(self.now + extension);
        }
    }

    pub(super) fn record_heartbeat(&mut self, node: &NodeName) {
        if self.silences.contains_key(node) {
            self.returned.insert(node.clone(), self.now);
        }
        self.stop_timing(node);
        self.last_heard.insert(node.clone(), self.now);
        self.by_last_heard.insert((self.now, node.clone()));
    }

    /// It has no effect on a node that is silent already.
    pub(super) fn wait_for(&mut self, node: &NodeName, patience: Span) {
        if self.last_heard.contains_key(node) {
            self.awaited.insert(node.clone(), self.now + patience);
        }
    }

    /// Returns how long ago the node was last heard.
    pub(super) fn begin_silence(&mut self, node: &NodeName, heartbeat_timeout: Span) -> Span {
        let unheard = self.last_heard(node).map_or(Span::ZERO, |heard| self.now.since(heard));
        self.stop_timing(node);
        // However short the timeouts are, nodes that fall silent together are all marked before the first is lost.
        let max_counted_ms = self.timeouts.dead_after.millis().saturating_sub(heartbeat_timeout.millis());
        let counted = self.timeouts.silent_after.min(Span::from_millis(max_counted_ms));
        self.silences.insert(node.clone(), Silence { since: self.now, unheard_since: self.now - counted });
        unheard
    }

    /// Goes on timing a silence that began before this leader did.
    pub(super) fn resume_silence(&mut self, node: &NodeName, so_far: Span) {
        self.stop_timing(node);
        let since = self.now - so_far;
        self.silences.insert(node.clone(), Silence { since, unheard_since: since });
    }

    pub(super) fn forget(&mut self, node: &NodeName) {
        self.stop_timing(node);
        self.returned.remove(node);
    }

    fn stop_timing(&mut self, node: &NodeName) {
        self.silences.remove(node);
        self.awaited.remove(node);
        if let Some(time) = self.last_heard.remove(node) {
            self.by_last_heard.remove(&(time, node.clone()));
        }
    }
}

/// Reading.
impl SilenceTimers {
    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn timeouts(&self) -> LivenessTimeouts {
        self.timeouts
    }

    /// `None` if the node is silent, or unknown.
    pub(super) fn last_heard(&self, node: &NodeName) -> Option<Time> {
        self.last_heard.get(node).copied()
    }

    pub(super) fn was_heard_within(&self, node: &NodeName, span: Span) -> bool {
        self.last_heard(node).is_some_and(|heard| self.now <= heard + span)
    }

    pub(super) fn has_just_returned(&self, node: &NodeName) -> bool {
        self.returned.get(node).is_some_and(|&returned| self.now < returned + self.timeouts.silent_after)
    }

    fn is_awaited(&self, node: &NodeName) -> bool {
        self.awaited.get(node).is_some_and(|&deadline| self.now < deadline)
    }

    /// For a node with no open session: whether the agent that last had one may still be looking for a controller.
    pub fn may_be_reconnecting(&self, node: &NodeName) -> bool {
        let agents = self.last_heard.len();
        let usual = self.timeouts.heartbeat_interval(agents) + self.timeouts.reconnect_spread(agents);
        // A takeover counts as a heartbeat from every node that was up.
        self.was_heard_within(node, usual + RECONNECT_MARGIN) || self.is_awaited(node)
    }

    /// The nodes that have gone unheard for `silent_after`, and are not yet marked silent.
    pub fn overdue(&self) -> Vec<NodeName> {
        if !self.is_past_takeover_grace() {
            return Vec::new();
        }
        let overdue =
            self.by_last_heard.iter().take_while(|(heard, _)| *heard + self.timeouts.silent_after <= self.now);
        overdue.filter(|(_, node)| !self.is_awaited(node)).map(|(_, node)| node.clone()).collect()
    }

    /// Each silent node, with how long it has gone unheard while a leader was listening.
    pub fn silences(&self) -> Vec<(NodeName, Span)> {
        self.silences.iter().map(|(node, silence)| (node.clone(), self.now.since(silence.unheard_since))).collect()
    }

    /// How long a silence lasts before the node is lost.
    pub fn time_to_loss(&self, expected_back: bool) -> Span {
        self.timeouts.dead_after.max(if expected_back { SILENCE_GRACE } else { Span::ZERO })
    }

    pub fn time_as_leader(&self) -> Span {
        self.now.since(self.took_over)
    }

    /// False while a node that was silent before a takeover or a freeze may be back without having been heard.
    pub fn is_past_takeover_grace(&self) -> bool {
        self.takeover_grace_end <= self.now
    }

    pub fn is_past_silence_grace(&self, node: &NodeName) -> bool {
        self.silences.get(node).is_some_and(|silence| silence.since + SILENCE_GRACE <= self.now)
    }

    /// A node that the ledger has never heard of is waited for as long as a silent one, counting from the restore.
    pub fn has_waited_for_unknown_nodes(&self) -> bool {
        self.epoch_age + self.time_as_leader() >= self.time_to_loss(true) && self.is_past_takeover_grace()
    }

    /// More than a third of the fleet fell silent lately, so the fault is probably on the controllers' side.
    pub fn is_mass_silence(&self) -> bool {
        let recent = self.silences.values().filter(|silence| self.now < silence.since + SILENCE_GRACE).count();
        let fleet_size = self.last_heard.len() + self.silences.len();
        recent >= 2 && recent * 3 > fleet_size
    }
}
