//! Carries each controller's batches to the leader and the replies back, and serves both ends of those links.

use std::collections::{BTreeMap, VecDeque};

use berth_controller::leader::core::{AgentCommand, Followers, LinkId, SessionEvent, SessionId};
use berth_controller::sessions::core::{
    LINK_QUIET_AFTER, LINK_TIMEOUT, RelayBatch, RelayReply, SessionError, SessionNotice, add_records, needs_records,
    parse_news, status,
};
use berth_planner::{LivenessTimeouts, SchedulerError};
use berth_proto::v1;
use prost::Message;

use crate::checks::Violation;
use crate::faults::Fault;
use crate::group::{Holder, Link, News, Replica, ReplyTo};
use crate::stats::Seen;
use crate::time::{MAX_STALL, Millis};
use crate::world::{Event, World, trace};

/// A controller sends batches and asks for moves more often than this. Doing so late is fair, and saves steps.
const TICK: Millis = 1000;

/// The controller that holds the sessions.
impl World {
    pub fn tick(&mut self, replica: usize) {
        self.after(TICK - 100..=TICK, Event::Tick(replica));
        if self.group.replicas[replica].down || self.group.thaw_of(replica, self.now).is_some() {
            return;
        }
        let (relay, now) = self.group.relay(replica, self.now);
        let has_let_go = relay.let_go_if_out_of_touch(now);
        let last_reply = self.group.holders[replica].link.map(|link| self.group.links[link].last_reply);
        if has_let_go || last_reply.is_some_and(|last| last + LivenessTimeouts::LET_GO_AFTER.millis() <= self.now) {
            self.drop_link(replica);
        }
        self.relink(replica);
        self.send_batch(replica);
        self.serve_relay(replica);
        if let Some(leader) = self.group.leader_on(replica) {
            self.tend_links(leader);
        }
    }

    /// A deposed leader that has not heard of that still links to itself.
    pub fn relink(&mut self, replica: usize) {
        let holder = &self.group.holders[replica];
        let known = self.group.leader_on(replica).or(self.group.leading.filter(|_| holder.cut_off_until <= self.now));
        let is_running = !self.group.replicas[replica].down && self.group.thaw_of(replica, self.now).is_none();
        let linked = holder.link.map(|link| self.group.links[link].leader);
        let Some(leader) = known.filter(|&leader| is_running && linked != Some(leader)) else { return };
        self.drop_link(replica);
        let number = self.group.links.len();
        trace!(self, "controller {replica} opens link {number} to leader {leader}");
        self.group.links.push(Link {
            id: LinkId { number: number as u64, member: replica as u64 },
            leader,
            began: self.now,
            broken: false,
            batches: VecDeque::new(),
            replies: VecDeque::new(),
            arrivals: [0; 2],
            last_reply: self.now,
            last_batch: self.now,
            is_quiet: false,
            room: 0,
            nodes: BTreeMap::new(),
        });
        self.group.leader(leader).links.insert(number);
        self.group.holders[replica].link = Some(number);
        let (relay, now) = self.group.relay(replica, self.now);
        relay.begin_link(now);
        self.serve_relay(replica);
    }

    fn drop_link(&mut self, replica: usize) {
        if let Some(link) = self.group.holders[replica].link.take() {
            self.carry_batch(link, None);
        }
    }

    /// Does what the relay asks for after an input.
    pub fn serve_relay(&mut self, replica: usize) {
        if let Some(thaw) = self.group.thaw_of(replica, self.now) {
            return self.at(thaw, Event::ServeRelay(replica));
        }
        let holder = &mut self.group.holders[replica];
        holder.relay.on_applied(self.group.replicas[replica].applied as u64);
        for number in
            Vec::from_iter(holder.relay.take_woken().iter().filter_map(|held| holder.sessions.get(held).copied()))
        {
            self.serve_session(number, None);
        }
        while self.group.holders[replica].link.is_some() && self.group.holders[replica].relay.is_urgent() {
            self.send_batch(replica);
        }
    }

    fn send_batch(&mut self, replica: usize) {
        if let Some(link) = self.group.holders[replica].link {
            let (relay, now) = self.group.relay(replica, self.now);
            let batch = relay.take_batch(now);
            self.carry_batch(link, Some(batch));
        }
    }

    pub fn link_reply_arrives(&mut self, number: usize) {
        let replica = self.group.links[number].id.member as usize;
        if let Some(thaw) = self.group.thaw_of(replica, self.now) {
            return self.at(thaw, Event::LinkReplyArrives(number));
        }
        let (link, holder) = (&mut self.group.links[number], &mut self.group.holders[replica]);
        let reply = link.replies.pop_front().expect("each has its event");
        if link.broken || holder.link != Some(number) {
            return;
        }
        link.last_reply = self.now;
        let Some(reply) = reply else {
            holder.link = None;
            return self.relink(replica);
        };
        let (relay, now) = self.group.relay(replica, self.now);
        relay.on_reply(reply, now);
        self.keep_up(replica);
        self.serve_relay(replica);
    }

    /// The controller's process has died.
    pub fn lose_holder(&mut self, replica: usize) {
        self.drop_link(replica);
        Vec::from_iter(self.group.holders[replica].sessions.values().copied())
            .into_iter()
            .for_each(|number| self.end_session(number));
        self.group.holders[replica] = Holder::new(self.group.timeouts, &mut self.rng);
    }

    /// Its agents still reach it. Returns false if it is no follower.
    pub fn cut_off_follower(&mut self, replica: usize, until: Millis) -> bool {
        let is_follower = self.group.is_follower(replica);
        if is_follower {
            let holder = &mut self.group.holders[replica];
            holder.cut_off_until = holder.cut_off_until.max(until);
            holder.link.into_iter().for_each(|link| self.group.links[link].broken = true);
            self.delay_agents_of(replica, until);
        }
        is_follower
    }

    /// Its agents' orders or reports are held up until then, or until it lets them go.
    pub fn delay_agents_of(&mut self, replica: usize, until: Millis) {
        let until = until.min(self.now + LivenessTimeouts::LET_GO_AFTER.millis() + TICK);
        for &number in self.group.holders[replica].sessions.values() {
            self.checker.delay(self.sessions[number].node, until);
        }
    }
}

/// The network in between. A link keeps its messages in order.
impl World {
    fn link_arrival(&mut self, number: usize, direction: usize) -> Millis {
        let Link { id, leader, .. } = self.group.links[number];
        let is_local = self.group.leader_on(id.member as usize) == Some(leader);
        let mut arrival = self.now + if is_local { 0 } else { self.rng.u64(1..4) };
        if !is_local && self.maybe_inject(Fault::LinkStalled, 150) {
            arrival = self.now + self.rng.u64(300..MAX_STALL);
            self.delay_agents_of(id.member as usize, arrival);
        }
        let last = &mut self.group.links[number].arrivals[direction];
        *last = arrival.max(*last);
        *last
    }

    fn carry_batch(&mut self, link: usize, batch: Option<RelayBatch>) {
        self.group.links[link].batches.push_back(batch);
        let arrival = self.link_arrival(link, 0);
        self.at(arrival, Event::BatchArrives(link));
    }

    fn carry_link_reply(&mut self, link: usize, reply: Option<RelayReply>) {
        self.group.links[link].replies.push_back(reply);
        let arrival = self.link_arrival(link, 1);
        self.at(arrival, Event::LinkReplyArrives(link));
    }
}

/// The leader.
impl World {
    fn is_served(&self, link: usize) -> bool {
        self.group.leaders[self.group.links[link].leader].as_ref().is_some_and(|leader| leader.links.contains(&link))
    }

    fn tell_leader(&mut self, leader: usize, command: AgentCommand) {
        self.send_to_leader(leader, command.into(), ReplyTo::Nobody);
    }

    pub fn batch_arrives(&mut self, number: usize) {
        let leader = self.group.leaders[self.group.links[number].leader].as_ref();
        if let Some(thaw) = leader.map(|leader| leader.frozen_until).filter(|&thaw| thaw > self.now) {
            let thaw = thaw + self.rng.u64(..3);
            return self.at(thaw, Event::BatchArrives(number));
        }
        let batch = self.group.links[number].batches.pop_front().expect("each has its event");
        if self.group.links[number].broken || !self.is_served(number) {
            return;
        }
        let Some(RelayBatch { sent_ms, room, news, pulses, closed, .. }) = batch else {
            return self.close_link(number);
        };
        let link = &mut self.group.links[number];
        (link.last_batch, link.is_quiet, link.room) = (self.now, false, room as usize);
        let (id, leader) = (link.id, link.leader);
        let session = |number| SessionId { link: id, number };
        link.nodes.extend(news.iter().map(|news| (news.session, news.node.parse().unwrap())));
        let pulses =
            Vec::from_iter(pulses.iter().map(|pulse| (link.nodes[&pulse.session].clone(), session(pulse.session))));
        let closed =
            Vec::from_iter(closed.into_iter().filter_map(|held| Some((session(held), link.nodes.remove(&held)?))));
        self.group.leader(leader).core.enqueue_pulses(pulses);
        closed.into_iter().for_each(|(session, node)| self.tell_leader(leader, AgentCommand::Close { session, node }));

        let (clock, own) = (self.group.leader_clock(leader, self.now), self.group.leader(leader).replica);
        let (index, inherited) =
            (self.group.replicas[own].applied as u64, self.group.leader(leader).core.inherited_nodes());
        let status = Some(status(sent_ms, index, clock, self.nodes.len(), inherited));
        self.carry_link_reply(number, Some(RelayReply { status, notices: Vec::new() }));
        for wire in news {
            let report = wire.report.as_deref().map(|bytes| v1::Report::decode(bytes).unwrap());
            let has_clock_count = wire.opening.is_some_and(|opening| opening.clock_count.is_some());
            let (receipt, command) = parse_news(id, wire, clock.epoch);
            match command {
                Ok(mut command) => {
                    if needs_records(&command) {
                        let Replica { state, tables, .. } = &self.group.replicas[own];
                        add_records(&mut command, state, tables).expect("stored records decode");
                    }
                    let is_resumed = matches!(command, AgentCommand::Open { is_resumed: true, .. });
                    self.stats.see_if(is_resumed, Seen::SessionsResumed);
                    self.group.news.push(News { link: number, receipt, report, has_clock_count });
                    self.send_to_leader(leader, command.into(), ReplyTo::News(self.group.news.len() - 1));
                }
                // A leader that was deposed before its epoch committed has an earlier one than its successor.
                Err(error @ SessionError::LaterEpoch { .. }) if self.group.leading != Some(leader) => {
                    self.notify(number, receipt.answer(Err(error), index));
                }
                Err(error) => self.checker.violation(Violation::Refused, format!("news on link {number}: {error}")),
            }
        }
    }

    pub fn answer_news(&mut self, leader: usize, news: usize, result: Result<(), SchedulerError>) {
        let News { link, receipt, .. } = self.group.news[news];
        let is_held = |session: usize| self.sessions[session].number == receipt.session;
        let is_in_use = self.nodes.iter().filter_map(|node| node.session()).any(is_held);
        match &result {
            Ok(()) | Err(SchedulerError::UnknownNode(_)) => {}
            // A stalled first heartbeat may arrive after that of a later agent.
            Err(SchedulerError::Superseded(_)) if !is_in_use => {}
            Err(error) => self.checker.violation(Violation::Refused, format!("news on link {link}: {error}")),
        }
        let own = self.group.leader(leader).replica;
        let index = self.group.replicas[own].applied as u64;
        self.notify(link, receipt.answer(result.map_err(|_| SessionError::Lapsed), index));
    }

    pub fn on_session_event(&mut self, SessionId { link, number }: SessionId, event: SessionEvent) {
        let cause = match event {
            SessionEvent::Opened => return,
            SessionEvent::Lapsed => SessionError::Lapsed,
            SessionEvent::Move(member) => SessionError::Move { to: member.to_string() },
        };
        self.notify(link.number as usize, SessionNotice { session: number, notice: Some(cause.into()) });
    }

    fn notify(&mut self, link: usize, notice: SessionNotice) {
        if self.is_served(link) {
            self.carry_link_reply(link, Some(RelayReply { status: None, notices: vec![notice] }));
        }
    }

    fn close_link(&mut self, number: usize) {
        let Link { id, leader, .. } = self.group.links[number];
        self.group.leader(leader).links.remove(&number);
        self.tell_leader(leader, AgentCommand::LinkClosed(id));
        self.carry_link_reply(number, None);
    }

    /// For a leader that has retired.
    pub fn close_links(&mut self, links: impl IntoIterator<Item = usize>) {
        links.into_iter().for_each(|link| self.carry_link_reply(link, None));
    }

    /// Times the leader's links, and has it share out the agents.
    fn tend_links(&mut self, leader: usize) {
        let own = self.group.leader(leader).replica as u64;
        let mut room = BTreeMap::new();
        for number in self.group.leader(leader).links.clone() {
            let link = &mut self.group.links[number];
            let (id, unheard) = (link.id, self.now - link.last_batch);
            if unheard >= LINK_TIMEOUT.millis() {
                self.close_link(number);
            } else if unheard >= LINK_QUIET_AFTER.millis() {
                if !std::mem::replace(&mut link.is_quiet, true) {
                    self.tell_leader(leader, AgentCommand::LinkQuiet(id));
                }
            } else if id.member != own && link.began + Followers::SETTLED_AFTER.millis() <= self.now {
                room.insert(id.member, link.room);
            }
        }
        if !room.is_empty() && !self.group.holders[own as usize].sessions.is_empty() {
            let count = self.group.replicas.len() - 1;
            self.tell_leader(leader, AgentCommand::Rebalance(Followers { leader: own, count, room }));
        }
    }
}
