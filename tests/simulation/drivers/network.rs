//! Carries sessions' messages. Each session keeps its own in order, but may stall, break, and overlap with its
//! successor.

use crate::faults::Fault;
use crate::session::Session;
use crate::time::{MAX_STALL, Millis};
use crate::world::{Event, World, trace};

/// An agent leaves a controller that has not answered for this long.
pub(super) const MAX_SILENCE: Millis = 3000;
/// After this long without a heartbeat, a controller closes a session.
const HEARTBEAT_TIMEOUT: Millis = 10_000;

#[derive(Clone, Copy)]
pub enum To {
    Controller,
    Agent,
}

impl World {
    pub fn carry(&mut self, number: usize, to: To, event: Event) {
        let mut arrival = self.now + self.rng.u64(1..8);
        // A stalled first heartbeat is the likeliest to outlive its session.
        let is_opening = !self.sessions[number].controller_end.has_read_any;
        if self.maybe_inject(Fault::SessionStalled, if is_opening { 8 } else { 80 }) {
            arrival = self.now + self.rng.u64(300..MAX_STALL);
            self.checker.cut_off(self.sessions[number].node, arrival);
        }
        let last = &mut self.sessions[number].arrivals[to as usize];
        *last = arrival.max(*last);
        let arrival = *last;
        self.at(arrival, event);
    }

    /// Tries `first`, and then the others in any order. An agent cannot tell which of them is well.
    pub fn dial(&mut self, node: usize, first: Option<usize>) -> Option<usize> {
        let mut others = Vec::from_iter(0..self.group.replicas.len());
        self.rng.shuffle(&mut others);
        let name = self.nodes[node].spec.name.clone();
        let (replica, held) = first.into_iter().chain(others).find_map(|replica| {
            let (relay, now) = self.group.relay(replica, self.now);
            Some((replica, relay.open(name.clone(), now).ok()?))
        })?;
        let number = self.sessions.len();
        trace!(self, "n{node} opens session {number} with controller {replica}");
        self.sessions.push(Session::new(node, name, replica, held));
        self.group.holders[replica].sessions.insert(held, number);
        Some(number)
    }

    pub fn is_with_deposed_leader(&self, number: usize) -> bool {
        self.group.leader_on(self.sessions[number].replica).is_some_and(|leader| self.group.leading != Some(leader))
    }

    /// Whether what its controller relays now will reach the leader late or never, or the answer will.
    pub fn is_with_troubled_follower(&self, number: usize) -> bool {
        let holder = &self.group.holders[self.sessions[number].replica];
        let link = holder.link.map(|link| &self.group.links[link]);
        holder.cut_off_until.max(holder.lags_until) > self.now
            || link.is_some_and(|link| link.broken || link.arrivals.iter().any(|&arrival| arrival > self.now + 100))
    }

    /// The agent has left. The controller hears of that, or times the session out.
    pub fn close_at_agent(&mut self, number: usize) {
        if self.sessions[number].broken {
            self.after(0..=HEARTBEAT_TIMEOUT, Event::ControllerSeesClose(number));
        } else {
            self.carry(number, To::Controller, Event::ControllerSeesClose(number));
        }
    }

    pub fn agent_sees_close(&mut self, number: usize) {
        let Session { node, broken, move_to, .. } = self.sessions[number];
        if !broken && self.nodes[node].session() == Some(number) {
            self.leave_session(node);
            self.nodes[node].agent.as_mut().expect("it had a session").next_controller = move_to;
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
