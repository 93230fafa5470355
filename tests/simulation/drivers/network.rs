//! Carries sessions' messages. Each session keeps its own in order, but may stall, break, and overlap with its
//! successor.

use crate::faults::Fault;
use crate::session::Session;
use crate::time::{MAX_STALL, Millis};
use crate::world::{Event, World, trace};

/// An agent leaves a leader that has not answered for this long.
const MAX_SILENCE: Millis = 3000;
/// After this long without a heartbeat, the leader closes a session.
const HEARTBEAT_TIMEOUT: Millis = 10_000;

#[derive(Clone, Copy)]
pub enum To {
    Leader,
    Agent,
}

impl World {
    pub fn carry(&mut self, number: usize, to: To, event: Event) {
        let mut arrival = self.now + self.rng.u64(1..8);
        // A stalled first heartbeat is the likeliest to outlive its session.
        let is_opening = !self.sessions[number].leader_end.has_read_any;
        if self.maybe_inject(Fault::SessionStalled, if is_opening { 8 } else { 80 }) {
            arrival = self.now + self.rng.u64(300..MAX_STALL);
            self.checker.cut_off(self.sessions[number].node, arrival);
        }
        let last = &mut self.sessions[number].arrivals[to as usize];
        *last = arrival.max(*last);
        let arrival = *last;
        self.at(arrival, event);
    }

    /// An agent cannot tell a deposed leader from the real one.
    pub fn dial(&mut self, node: usize) -> Option<usize> {
        let leader = self.rng.choice(self.group.live_leaders())?;
        let number = self.sessions.len();
        trace!(self, "n{node} opens session {number} with leader {leader}");
        self.sessions.push(Session::new(number, node, self.nodes[node].spec.name.clone(), leader));
        Some(number)
    }

    pub fn is_with_deposed_leader(&self, number: usize) -> bool {
        let leader = self.sessions[number].leader;
        self.group.leading != Some(leader) && self.group.leaders[leader].is_some()
    }

    /// The agent has left. The leader hears of that, or times the session out.
    pub fn close_at_agent(&mut self, number: usize) {
        if self.sessions[number].broken {
            self.after(0..=HEARTBEAT_TIMEOUT, Event::LeaderSeesClose(number));
        } else {
            self.carry(number, To::Leader, Event::LeaderSeesClose(number));
        }
    }

    pub fn agent_sees_close(&mut self, number: usize) {
        let Session { node, broken, .. } = self.sessions[number];
        if !broken && self.nodes[node].session() == Some(number) {
            self.leave_session(node);
            self.wake(node);
        }
    }

    /// What is on its way is lost. The agent notices at once, or by the silence.
    pub fn break_session(&mut self, node: usize) -> bool {
        let Some(number) = self.nodes[node].session() else { return false };
        self.sessions[number].broken = true;
        self.checker.cut_off(node, self.now + MAX_SILENCE);
        if self.rng.bool() {
            self.leave_session(node);
            self.wake(node);
        }
        true
    }

    pub fn partition(&mut self, node: usize, until: Millis) {
        self.nodes[node].partitioned_until = self.nodes[node].partitioned_until.max(until);
        self.checker.cut_off(node, until);
        self.break_session(node);
    }
}
