//! Serves the product's side of each session, as `sessions::runtime` does in a controller.

use berth_controller::sessions::core::{NodeQuery, SessionError, Step};
use berth_proto::v1;

use super::network::To;
use crate::checks::Violation;
use crate::session::Session;
use crate::stats::Seen;
use crate::world::{Event, World, trace};

impl World {
    pub fn heartbeat_arrives(&mut self, number: usize, heartbeat: v1::Heartbeat) {
        let Session { node, broken, controller_end: end, .. } = &mut self.sessions[number];
        if !*broken {
            self.stats.see_if(self.nodes[*node].session() != Some(number), Seen::HeartbeatsOfLeftSessions);
            end.unread.push_back(Some(heartbeat));
            self.read_session(number);
        }
    }

    pub fn controller_sees_close(&mut self, number: usize) {
        self.sessions[number].controller_end.unread.push_back(None);
        self.read_session(number);
    }

    /// Takes all that has come from the agent.
    pub fn read_session(&mut self, number: usize) {
        let replica = self.sessions[number].replica;
        if let Some(thaw) = self.group.thaw_of(replica, self.now) {
            // When the process goes on, this task and the scheduler's thread run in either order.
            let thaw = thaw + self.rng.u64(..3);
            return self.at(thaw, Event::ReadSession(number));
        }
        while let Some(input) = self.sessions[number].controller_end.unread.pop_front() {
            match input {
                Some(heartbeat) => self.serve_session(number, Some(heartbeat)),
                None => self.end_session(number),
            }
        }
        self.serve_relay(replica);
    }

    /// Gives the session a heartbeat, or else its mail.
    pub fn serve_session(&mut self, number: usize, heartbeat: Option<v1::Heartbeat>) {
        if !self.sessions[number].controller_end.is_closed
            && let Err(error) = self.take_input(number, heartbeat)
        {
            self.fail_session(number, error);
        }
    }

    fn take_input(&mut self, number: usize, heartbeat: Option<v1::Heartbeat>) -> Result<(), SessionError> {
        let Session { replica, number: held, controller_end: end, .. } = &mut self.sessions[number];
        let (relay, now) = self.group.relay(*replica, self.now);
        match heartbeat {
            Some(heartbeat) => {
                end.has_read_any = true;
                let update = end.core.on_heartbeat(heartbeat, &relay.leader_status(now)?)?;
                relay.update(*held, update, now);
            }
            None => end.core.on_mail(relay.take_mail(*held))?,
        }
        match end.core.next_step() {
            Step::Wait => Ok(()),
            Step::Reply(query) => self.send_reply(number, query),
        }
    }

    fn send_reply(&mut self, number: usize, query: Option<NodeQuery>) -> Result<(), SessionError> {
        let Session { replica: holder, number: held, controller_end: end, .. } = &mut self.sessions[number];
        let (holder, replica) = (*holder, &self.group.replicas[*holder]);
        let leader = self.group.leading.and_then(|leader| self.group.leaders[leader].as_ref());
        let view = leader.filter(|_| self.setup.start_before_commit).map(|leader| leader.core.view());
        let ledger = view.unwrap_or(&replica.state.ledger);
        let state =
            query.map(|query| query.run(ledger, &replica.tables, replica.applied as u64).expect("stored work decodes"));
        let is_behind = replica.applied < self.group.log.len();
        let (relay, now) = self.group.relay(holder, self.now);
        let (reply, confirmed) = end.core.reply(state, &relay.leader_status(now)?)?;
        relay.confirm_resumes(*held, confirmed);
        self.stats.see_if(self.is_with_deposed_leader(number), Seen::RepliesFromDeposedLeaders);
        if reply.orders.is_some() {
            self.stats.see_if(self.group.leader_on(holder).is_none(), Seen::OrdersFromFollowers);
            self.stats.see_if(is_behind, Seen::OrdersFromReplicasThatLag);
        }
        self.carry(number, To::Agent, Event::ReplyArrives(number, Box::new(reply)));
        Ok(())
    }

    fn fail_session(&mut self, number: usize, error: SessionError) {
        trace!(self, "session {number} ends: {error}");
        let Session { node, replica, move_to, controller_end: end, .. } = &mut self.sessions[number];
        let (relay, now) = self.group.relay(*replica, self.now);
        let farewell = relay.leader_status(now).ok().and_then(|leader| end.core.farewell(&error, &leader));
        match error {
            SessionError::Move { to } => {
                *move_to = to.parse().ok();
                self.stats.see(Seen::AgentsMoved);
            }
            SessionError::Replaced { .. } => self.stats.see(Seen::SessionsReplaced),
            SessionError::OutOfTouch => self.stats.see(Seen::AgentsLetGo),
            // The leader's refusals are judged where it makes them.
            SessionError::Lapsed | SessionError::Refused(_) => {}
            error => self.checker.violation(Violation::Refused, format!("a heartbeat of n{node}: {error}")),
        }
        if let Some(farewell) = farewell {
            self.carry(number, To::Agent, Event::ReplyArrives(number, Box::new(farewell)));
        }
        self.end_session(number);
    }

    pub fn end_session(&mut self, number: usize) {
        let Session { replica, number: held, controller_end: end, .. } = &mut self.sessions[number];
        if !std::mem::replace(&mut end.is_closed, true) {
            let holder = &mut self.group.holders[*replica];
            holder.relay.close(*held);
            holder.sessions.remove(held);
            self.carry(number, To::Agent, Event::AgentSeesClose(number));
        }
    }
}
