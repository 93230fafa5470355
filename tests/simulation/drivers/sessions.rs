//! Serves the product's side of each session, as `sessions::runtime` does in a controller.

use berth_controller::leader::core::{Command, SessionEvent, SessionId};
use berth_controller::sessions::core::{LeaderStatus, NodeQuery, SessionError, Step};
use berth_planner::SchedulerError;
use berth_proto::v1;

use super::network::To;
use crate::checks::Violation;
use crate::group::{Replica, ReplyTo};
use crate::session::Session;
use crate::stats::Seen;
use crate::world::{Event, World};

impl World {
    pub fn heartbeat_arrives(&mut self, number: usize, heartbeat: v1::Heartbeat) {
        let Session { node, broken, leader_end: end, .. } = &mut self.sessions[number];
        if !*broken {
            self.stats.see_if(self.nodes[*node].session() != Some(number), Seen::HeartbeatsOfLeftSessions);
            end.unread.push_back(Some(heartbeat));
            self.serve_session(number);
        }
    }

    pub fn leader_sees_close(&mut self, number: usize) {
        self.sessions[number].leader_end.unread.push_back(None);
        self.serve_session(number);
    }

    pub fn wake_session_of(&mut self, leader: usize, node: usize) {
        if let Some(&number) = self.group.leader(leader).sessions.get(&node) {
            self.sessions[number].leader_end.is_woken = true;
            self.serve_session(number);
        }
    }

    pub fn on_session_event(&mut self, number: usize, event: SessionEvent) {
        let Session { node, leader, .. } = self.sessions[number];
        match event {
            SessionEvent::Opened => drop(self.group.leader(leader).sessions.insert(node, number)),
            SessionEvent::Replaced | SessionEvent::Lapsed => {
                self.stats.see_if(event == SessionEvent::Replaced, Seen::SessionsReplaced);
                self.end_session(number);
            }
            SessionEvent::Challenged => self.wake_session_of(leader, node),
        }
    }

    /// Takes the session's inputs, one at a time, until it has none or must wait for the leader.
    pub fn serve_session(&mut self, number: usize) {
        loop {
            let Session { leader, leader_end: end, .. } = &mut self.sessions[number];
            let Some(frozen_until) = self.group.leaders[*leader].as_ref().map(|leader| leader.frozen_until) else {
                return;
            };
            if end.is_closed || end.awaits_leader {
                return;
            }
            if frozen_until > self.now {
                // When the process goes on, this task and the scheduler's thread run in either order.
                let thaw = frozen_until + self.rng.u64(..3);
                return self.at(thaw, Event::ServeSession(number));
            }
            let step = if std::mem::take(&mut end.is_woken) {
                Ok(end.core.on_wake())
            } else {
                let Some(input) = end.unread.pop_front() else { return };
                let Some(heartbeat) = input else { return self.end_session(number) };
                end.has_read_any = true;
                end.has_clock_count = heartbeat.clock_count.is_some();
                end.new_report.clone_from(&heartbeat.report);
                end.core.on_heartbeat(heartbeat, self.group.leader_clock(*leader, self.now)).map(|(step, _load)| step)
            };
            self.follow_steps(number, step);
        }
    }

    pub fn on_leader_result(&mut self, number: usize, result: Result<(), SchedulerError>) {
        let end = &mut self.sessions[number].leader_end;
        if !end.is_closed {
            end.awaits_leader = false;
            let step = end.core.on_leader_result(result);
            self.follow_steps(number, step);
            self.serve_session(number);
        }
    }

    fn follow_steps(&mut self, number: usize, mut step: Result<Step, SessionError>) {
        let Session { node, leader, leader_end: end, .. } = &mut self.sessions[number];
        let (node, leader) = (*node, *leader);
        loop {
            step = match step {
                Ok(Step::LookUp(lookup)) => {
                    let replica = self.group.leader(leader).replica;
                    let Replica { state, tables, .. } = &self.group.replicas[replica];
                    end.core.on_records(*lookup.run(state, tables).expect("stored records decode"))
                }
                Ok(Step::Pulse) => {
                    let pulse = (self.nodes[node].spec.name.clone(), SessionId(number as u64));
                    self.group.leader(leader).core.enqueue_pulses([pulse]);
                    end.core.on_leader_result(Ok(()))
                }
                Ok(Step::Ask(command)) => {
                    end.awaits_leader = true;
                    return self.send_to_leader(leader, Command::Agent(command), ReplyTo::Session(number));
                }
                Ok(Step::Reply(query)) => return self.send_reply(number, query),
                Err(error) => return self.fail_session(number, error),
            };
        }
    }

    fn send_reply(&mut self, number: usize, query: Option<NodeQuery>) {
        let leader_number = self.sessions[number].leader;
        let leader = self.group.leaders[leader_number].as_ref().expect("it has not retired");
        let replica = &self.group.replicas[leader.replica];
        let ledger = if self.setup.start_before_commit { leader.core.view() } else { &replica.state.ledger };
        let state =
            query.map(|query| query.run(ledger, &replica.tables, replica.applied as u64).expect("stored work decodes"));
        let status = LeaderStatus {
            clock: self.group.leader_clock(leader_number, self.now),
            timeouts: self.group.timeouts,
            agents: leader.sessions.len(),
            inherited_nodes: leader.core.inherited_nodes(),
        };
        let (reply, commands) = self.sessions[number].leader_end.core.reply(state, &status);
        for command in commands {
            self.send_to_leader(leader_number, command.into(), ReplyTo::Nobody);
        }
        let is_deposed = self.group.leading != Some(leader_number);
        self.stats.see_if(is_deposed && reply.orders.is_some(), Seen::OrdersFromDeposedLeaders);
        self.carry(number, To::Agent, Event::ReplyArrives(number, Box::new(reply)));
    }

    fn fail_session(&mut self, number: usize, error: SessionError) {
        let Session { node, leader, .. } = self.sessions[number];
        let node = &self.nodes[node];
        match error {
            SessionError::Lapsed => {}
            // A stalled first heartbeat may arrive after that of a later agent.
            SessionError::Refused(SchedulerError::Superseded(_)) if node.session() != Some(number) => {}
            // A leader that was deposed before its epoch committed has an earlier one than its successor.
            SessionError::LaterEpoch { .. } if self.group.leading != Some(leader) => {}
            error => self.checker.violation(Violation::Refused, format!("a heartbeat of {}: {error}", node.spec.name)),
        }
        self.end_session(number);
    }

    pub fn end_session(&mut self, number: usize) {
        let Session { leader, leader_end: end, .. } = &mut self.sessions[number];
        if !std::mem::replace(&mut end.is_closed, true) {
            let (leader, close) = (*leader, end.core.close());
            self.send_to_leader(leader, Command::Agent(close), ReplyTo::Nobody);
            self.carry(number, To::Agent, Event::AgentSeesClose(number));
        }
    }

    pub fn close_sessions_of(&mut self, leader: usize) {
        let open = self.nodes.iter().filter_map(|node| node.session());
        for number in Vec::from_iter(open.filter(|&number| self.sessions[number].leader == leader)) {
            self.end_session(number);
        }
    }
}
