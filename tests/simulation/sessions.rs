//! Agents' sessions. Each keeps its messages in order, but may stall, break, and overlap with its successor.

use std::collections::VecDeque;

use berth_controller::sessions::core::{self, Assignments};
use berth_ledger::{Epoch, Time};
use berth_planner::SchedulerError;
use berth_proto::v1;

use crate::checks::Violation;
use crate::faults::Fault;
use crate::group::{Job, Replica};
use crate::stats::Seen;
use crate::world::{Event, Millis, World, trace};

pub const MAX_STALL: Millis = 6000;
/// After this long without a heartbeat, the leader closes a session.
const HEARTBEAT_TIMEOUT: Millis = 10_000;

#[derive(Default)]
pub struct Session {
    node: usize,
    leader: usize,
    /// Nothing more gets through, either way.
    broken: bool,
    /// When the last message to the leader arrives, and the last to the agent.
    arrivals: [Millis; 2],
    agent_end: AgentEnd,
    leader_end: LeaderEnd,
}

#[derive(Default)]
struct AgentEnd {
    sequence: u64,
    /// When each heartbeat was sent, from the last one answered on.
    times: VecDeque<(u64, Millis)>,
    inventory: Option<v1::Inventory>,
    report: Option<v1::Report>,
}

#[derive(Default)]
struct LeaderEnd {
    closed: bool,
    /// It is first answered once this many of the leader's proposals are applied.
    opens_at: Option<u64>,
    report: v1::Report,
    answers: u64,
    heard: Time,
    sent: Option<(Epoch, Assignments)>,
}

#[derive(Clone, Copy)]
enum To {
    Leader,
    Agent,
}

impl World {
    fn carry(&mut self, number: usize, to: To, event: Event) {
        let mut arrival = self.now + self.rng.u64(1..8);
        // A stalled first heartbeat is the likeliest to outlive its session.
        let is_opening = self.sessions[number].leader_end.answers == 0;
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
        trace!(self, "n{node} opens session {} with leader {leader}", self.sessions.len());
        self.sessions.push(Session { node, leader, ..Session::default() });
        Some(self.sessions.len() - 1)
    }

    pub fn is_with_deposed_leader(&self, number: usize) -> bool {
        let leader = self.sessions[number].leader;
        self.group.leading != Some(leader) && self.group.leaders[leader].is_some()
    }

    pub fn send_heartbeat(&mut self, number: usize) {
        if self.is_with_deposed_leader(number) {
            self.checker.cut_off(self.sessions[number].node, self.now);
        }
        let Session { node, agent_end: sent, .. } = &mut self.sessions[number];
        let agent = self.nodes[*node].agent.as_ref().expect("only a live agent sends");
        sent.sequence += 1;
        sent.times.push_back((sent.sequence, self.now));
        let heartbeat = v1::Heartbeat {
            sequence: sent.sequence,
            inventory: if_changed(&mut sent.inventory, &agent.inventory),
            report: if_changed(&mut sent.report, &agent.report),
            clock_count: self.nodes[*node].boot_record.count(self.now).map(Into::into),
            ..Default::default()
        };
        if let Some(report) = &heartbeat.report {
            trace!(self, "n{node} reports in session {number}: {}", crate::describe::report(report));
        }
        self.carry(number, To::Leader, Event::HeartbeatArrives(number, Box::new(heartbeat)));
    }

    pub fn heartbeat_arrives(&mut self, number: usize, heartbeat: Box<v1::Heartbeat>) {
        let Session { node, leader, broken, .. } = self.sessions[number];
        if !broken {
            self.stats.see_if(self.nodes[node].session() != Some(number), Seen::HeartbeatsOfLeftSessions);
            self.hand_in(leader, Job::Heartbeat(number, heartbeat));
        }
    }

    /// Returns the session if it is to be answered, and whether it brought a new report.
    pub fn hear(&mut self, number: usize, heartbeat: v1::Heartbeat) -> Option<(usize, bool)> {
        let Session { node, leader, leader_end: end, .. } = &mut self.sessions[number];
        if end.closed {
            return None;
        }
        let mut attempts = heartbeat.report.as_ref().map(|wire| core::parse_attempts(wire).expect("it is well formed"));
        let results_epoch = heartbeat.report.as_ref().and_then(|report| report.results_epoch).map(Epoch);
        let replica = self.group.leader(*leader).replica;
        let Replica { state, tables, .. } = &self.group.replicas[replica];
        let asked = attempts.as_mut().filter(|_| results_epoch > Some(Epoch::default()));
        let records = asked.map(|found| core::look_up_reported(state, tables, found).expect("stored records decode"));
        let (leader, name) = (self.group.leader(*leader), &self.nodes[*node].spec.name);
        (end.answers, end.heard) = (heartbeat.sequence, leader.scheduler.now());
        let inventory = heartbeat.inventory.map(|wire| core::parse_inventory(name, wire).expect("it is well formed"));
        let new_report = heartbeat.report.map(|report| end.report = report).is_some();
        let heard = match (heartbeat.sequence, inventory, attempts) {
            (1, Some(inventory), Some(attempts)) => {
                let before = leader.scheduler.last_clock_step();
                leader.scheduler.report_clock_count(name, heartbeat.clock_count.map(Into::into));
                let has_vouched = heartbeat.clock_count.is_some() && leader.scheduler.last_clock_step() != before;
                self.stats.see_if(has_vouched, Seen::OutagesVouchedForByNodes);
                leader.scheduler.connect(inventory, attempts).map(|()| leader.sessions.insert(*node, number))
            }
            (_, inventory, attempts) => leader.scheduler.heartbeat(name, inventory, attempts).map(|()| None),
        };
        match heard {
            Ok(replaced) => {
                leader.scheduler.report_results(name, results_epoch, records.unwrap_or_default());
                self.stats.see_if(replaced.is_some(), Seen::SessionsReplaced);
                replaced.into_iter().for_each(|earlier| self.close_at_leader(earlier));
                return Some((number, new_report));
            }
            Err(SchedulerError::UnknownNode(_)) => {}
            Err(SchedulerError::Superseded(_)) if self.nodes[*node].session() != Some(number) => {}
            Err(rejection) => self.checker.violation(Violation::Refused, format!("a heartbeat of {name}: {rejection}")),
        }
        self.close_at_leader(number);
        None
    }

    pub fn answer_heartbeat(&mut self, number: usize, new_report: bool) {
        let Session { leader, leader_end: end, .. } = &mut self.sessions[number];
        if end.closed {
            return;
        }
        end.opens_at.get_or_insert(self.group.leader(*leader).proposed);
        if new_report && self.group.leading == Some(*leader) {
            self.checker.report_was_heard(&end.report, &self.group.leader(*leader).scheduler);
        }
        if self.is_open(number) {
            let orders = if new_report || self.sessions[number].leader_end.sent.is_none() {
                self.new_orders(number)
            } else {
                None
            };
            self.send_reply(number, orders);
        }
    }

    fn is_open(&mut self, number: usize) -> bool {
        let Session { leader, leader_end: end, .. } = &self.sessions[number];
        end.opens_at.is_some_and(|proposals| self.group.leader(*leader).applied >= proposals)
    }

    pub fn answer_opening_sessions(&mut self, leader: usize) {
        let sessions = self.group.leader(leader).sessions.iter();
        let opening = sessions.filter(|&(_, &number)| self.sessions[number].leader_end.sent.is_none());
        for node in Vec::from_iter(opening.map(|(&node, _)| node)) {
            self.send_any_new_orders(leader, node);
        }
    }

    pub fn send_any_new_orders(&mut self, leader: usize, node: usize) {
        if let Some(&number) = self.group.leader(leader).sessions.get(&node)
            && self.is_open(number)
        {
            let orders = self.new_orders(number);
            self.send_reply(number, orders);
        }
    }

    fn new_orders(&mut self, number: usize) -> Option<v1::Orders> {
        let Session { node, leader, leader_end: end, .. } = &mut self.sessions[number];
        let is_deposed = self.group.leading != Some(*leader);
        let leader = self.group.leaders[*leader].as_ref()?;
        let replica = &self.group.replicas[leader.replica];
        let ledger = if self.setup.start_before_commit { leader.scheduler.ledger() } else { &replica.state.ledger };
        let assignments = Assignments::for_node(ledger, &replica.tables, &self.nodes[*node].spec.name, &end.report);
        let current = (ledger.header().epoch, assignments.expect("stored work decodes"));
        (end.sent.as_ref() != Some(&current)).then(|| {
            self.stats.see_if(is_deposed, Seen::OrdersFromDeposedLeaders);
            let (epoch, assignments) = end.sent.insert(current);
            let heard = core::heard_as_committed(end.heard, leader.scheduler.last_clock_step(), ledger.header().time);
            assignments.orders(*epoch, replica.applied as u64, heard)
        })
    }

    fn send_reply(&mut self, number: usize, orders: Option<v1::Orders>) {
        let leader = self.group.leaders[self.sessions[number].leader].as_ref();
        let clock_count = leader.and_then(|leader| crate::clocks::count_of(&leader.scheduler)).map(Into::into);
        let reply =
            v1::Reply { answers: self.sessions[number].leader_end.answers, orders, clock_count, ..Default::default() };
        self.carry(number, To::Agent, Event::ReplyArrives(number, Box::new(reply)));
    }

    pub fn reply_arrives(&mut self, number: usize, reply: v1::Reply) {
        let Session { node, broken, agent_end: sent, .. } = &mut self.sessions[number];
        if !*broken && self.nodes[*node].session() == Some(number) {
            while sent.times.pop_front_if(|(sequence, _)| *sequence < reply.answers).is_some() {}
            let (node, asked, has_orders) = (*node, sent.times[0].1, reply.orders.is_some());
            self.nodes[node].boot_record.tell(reply.clock_count.map(Into::into), self.now);
            self.take_reply(node, reply.orders, asked);
            // The worst moment to dial again is between new orders and a deposed leader's older ones.
            let has_rival = self.group.live_leaders().len() > 1 && !self.is_with_deposed_leader(number);
            if has_orders && has_rival && self.is_enabled(Fault::LeaderDeposedUnawares) {
                self.fired(Fault::SessionBroken);
                self.break_session(node);
                self.leave_session(node);
                self.wake(node);
            }
        }
    }

    /// The agent has left. The leader hears of that, or its patience runs out.
    pub fn close_at_agent(&mut self, number: usize) {
        if self.sessions[number].broken {
            self.after(0..=HEARTBEAT_TIMEOUT, Event::LeaderSeesClose(number));
        } else {
            self.carry(number, To::Leader, Event::LeaderSeesClose(number));
        }
    }

    pub fn leader_sees_close(&mut self, number: usize) {
        self.hand_in(self.sessions[number].leader, Job::Close(number));
    }

    pub fn close_at_leader(&mut self, number: usize) {
        let Session { node, leader, leader_end: end, .. } = &mut self.sessions[number];
        if std::mem::replace(&mut end.closed, true) {
            return;
        }
        let is_current = |leader: &&mut crate::group::Leader| leader.sessions.get(node) == Some(&number);
        if let Some(leader) = self.group.leaders[*leader].as_mut().filter(is_current) {
            leader.sessions.remove(node);
            leader.scheduler.disconnect(&self.nodes[*node].spec.name);
        }
        self.carry(number, To::Agent, Event::AgentSeesClose(number));
    }

    pub fn close_sessions_of(&mut self, leader: usize) {
        let open = self.nodes.iter().filter_map(|node| node.session());
        let open: Vec<_> = open.filter(|&number| self.sessions[number].leader == leader).collect();
        open.into_iter().for_each(|number| self.close_at_leader(number));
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
        self.checker.cut_off(node, self.now + crate::node::MAX_SILENCE);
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

fn if_changed<T: Clone + PartialEq>(last: &mut Option<T>, now: &T) -> Option<T> {
    (last.as_ref() != Some(now)).then(|| last.insert(now.clone()).clone())
}
