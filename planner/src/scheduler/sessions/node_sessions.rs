//! The sessions of all nodes: who is connected, and what each has reported.

use std::collections::BTreeMap;

use berth_ledger::{Allocation, AllocationId, Epoch, Ledger, Node, NodeName, Placement, Span, Time};

use super::inventory::Inventory;
use super::report::AttemptReport;
use super::session::{Absence, Session, SessionState};
use super::silence::SilenceTimers;
use super::timeouts::LivenessTimeouts;

/// How much later than its interval a heartbeat may come, before its node no longer counts as connected.
const HEARTBEAT_GRACE: Span = Span::from_secs(2);

pub struct NodeSessions {
    /// The latest session of each node. A closed one is kept for the endings that it reported.
    sessions: BTreeMap<NodeName, Session>,
    timers: SilenceTimers,
    /// How many nodes were up at the takeover, and how many of those have had no session since.
    inherited: usize,
    inherited_unheard: usize,
}

/// Reading.
impl NodeSessions {
    pub fn new(ledger: &Ledger, now: Time, timeouts: LivenessTimeouts) -> Self {
        let inherited = ledger.fleet().nodes().filter(|node| !node.condition.silent).count();
        let timers = SilenceTimers::new(ledger, now, timeouts);
        Self { sessions: BTreeMap::new(), timers, inherited, inherited_unheard: inherited }
    }

    pub fn timers(&self) -> &SilenceTimers {
        &self.timers
    }

    pub fn session(&self, node: &NodeName) -> Option<&Session> {
        self.sessions.get(node)
    }

    /// Work starts only on connected nodes, whose agents would hear of it at once.
    pub fn is_connected(&self, node: &NodeName) -> bool {
        let state = self.sessions.get(node).map(Session::state);
        matches!(state, Some(SessionState::Open | SessionState::Away(Absence::Moving)))
            && self.timers.was_heard_within(node, self.heartbeat_timeout())
    }

    /// It is connected, and has been back for so long that any node which was cut off with it would be back too.
    pub fn is_stably_connected(&self, node: &NodeName) -> bool {
        self.is_connected(node) && !self.timers.has_just_returned(node)
    }

    pub fn reaches(&self, node: &Node) -> bool {
        self.is_connected(&node.spec.name)
    }

    pub fn reaches_all(&self, placement: &Placement) -> bool {
        placement.shares.iter().all(|share| self.is_connected(&share.node))
    }

    /// The node's report of the present attempt. After a restore, a reservation's may be later than the ledger knows.
    pub fn report(&self, node: &NodeName, allocation: &Allocation) -> Option<&AttemptReport> {
        let latest = self.reports(node, allocation).max_by_key(|report| report.number);
        latest.filter(|report| report.number >= allocation.attempt_on(node))
    }

    /// The node's reports of the present run, with those of the attempts that a reservation has replaced.
    pub fn reports<'a>(&'a self, node: &NodeName, allocation: &Allocation) -> impl Iterator<Item = &'a AttemptReport> {
        let reports = self.session(node).map(|session| session.reports_of(allocation.id)).unwrap_or_default();
        reports.iter().filter(|report| report.is_about(allocation))
    }

    /// How long after one heartbeat the next is late.
    fn heartbeat_timeout(&self) -> Span {
        self.timers.timeouts().heartbeat_interval(self.sessions.len().max(self.inherited)) + HEARTBEAT_GRACE
    }
}

/// Recording.
impl NodeSessions {
    /// True if this process has been frozen, in which case the nodes are not to blame for their silence.
    pub fn advance(&mut self, now: Time) -> bool {
        self.timers.advance(now)
    }

    /// `lost_in_silence` has, for each attempt that the node lost while it was silent, when it was last heard before.
    pub fn open(&mut self, inventory: Inventory, lost_in_silence: BTreeMap<AllocationId, Time>) {
        let name = inventory.spec.name.clone();
        let is_first_session = self.sessions.insert(name, Session::new(inventory, lost_in_silence)).is_none();
        if is_first_session {
            self.timers.extend_takeover_grace(self.inherited_unheard);
        }
    }

    /// Counts the first session of a node that was up at the takeover. True if it was the last of them.
    pub fn note_inherited_node_heard(&mut self) -> bool {
        let was_last = self.inherited_unheard == 1;
        self.inherited_unheard = self.inherited_unheard.saturating_sub(1);
        was_last
    }

    /// Gives the nodes a fresh deadline, long enough for all of their agents to dial again.
    pub fn await_return(&mut self, nodes: &[NodeName], absence: Absence) {
        let patience = self.timers.timeouts().time_to_return(nodes.len());
        for node in nodes {
            // A controller that is given up on some time after it went quiet earns its nodes no second deadline.
            if let Some(session) = self.sessions.get_mut(node).filter(|session| session.state == SessionState::Open) {
                session.state = SessionState::Away(absence);
                self.timers.wait_for(node, patience);
            }
        }
    }

    /// `None` if the node has no session.
    pub fn record_heartbeat(
        &mut self,
        node: &NodeName,
        inventory: Option<Inventory>,
        reports: Option<Vec<AttemptReport>>,
    ) -> Option<&Session> {
        let session = self.sessions.get_mut(node)?;
        if let Some(inventory) = inventory {
            session.inventory = inventory;
        }
        if let Some(reports) = reports {
            session.replace_reports(reports);
        }
        if session.state == SessionState::Away(Absence::Orphaned) {
            session.state = SessionState::Open;
        }
        self.timers.record_heartbeat(node);
        Some(session)
    }

    pub fn note_results_epoch(&mut self, node: &NodeName, epoch: Option<Epoch>) {
        if let Some(session) = self.sessions.get_mut(node) {
            session.results_epoch = epoch.or(session.results_epoch);
        }
    }

    /// Notes that a second agent wants its node's session. True once the first agent has proved to be alive.
    pub fn note_challenge(&mut self, challenger: &Inventory) -> bool {
        let name = &challenger.spec.name;
        let Some((session, last_heard)) = self.sessions.get_mut(name).zip(self.timers.last_heard(name)) else {
            return false;
        };
        session.note_challenge(challenger, last_heard, self.timers.now())
    }

    pub fn close(&mut self, node: &NodeName) {
        if let Some(session) = self.sessions.get_mut(node) {
            session.state = SessionState::Closed;
        }
    }

    /// Starts to time a node's silence. Returns how long ago it was last heard.
    pub fn begin_silence(&mut self, node: &NodeName) -> Span {
        self.timers.begin_silence(node, self.heartbeat_timeout())
    }

    /// Times a node as if it had fallen silent just now, whatever was known of it before.
    pub fn restart_silence(&mut self, node: &NodeName) {
        self.timers.resume_silence(node, Span::ZERO);
    }

    pub fn forget(&mut self, node: &NodeName) {
        self.timers.forget(node);
        self.sessions.remove(node);
    }
}
