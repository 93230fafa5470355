//! One session as a state machine: what each heartbeat means for the leader, and what its reply must still carry.

use std::mem::take;

use berth_ledger::{Epoch, GpuUuid, NodeName, NodeSpec, Span, Time, Window};
use berth_proto::convert::InvalidMessage;
use berth_proto::report::MAX_HEARTBEAT_BYTES;
use berth_proto::v1;
use prost::Message;

use super::error::SessionError;
use super::leader_contact::LeaderStatus;
use super::node_query::{CommittedOrders, NodeQuery, NodeState};
use super::relay::{Mail, Update};
use super::resumed_gpus::SentResumes;

/// An entry that is further ahead of the leader's clock, as it is known here, comes from after a step of that clock.
const MAX_CLOCK_LAG: Span = Span::from_millis(250);
/// A load with more than this, which no node's GPUs need, is left out.
const MAX_LOAD_BYTES: usize = 64 << 10;

/// What the driver must do after an input.
pub enum Step {
    Wait,
    /// Run the query, if there is one, on the committed state. Then send what [`Session::reply`] returns.
    Reply(Option<NodeQuery>),
}

pub struct Session {
    number: u64,
    node: NodeName,
    /// The address that the agent's connection comes from.
    peer_address: String,
    is_admitted: bool,
    last_heartbeat: LastHeartbeat,
    /// The heartbeat that said that the agent is stopping. Its answer lets the agent exit, so a leader must have it first.
    unheard_stop: Option<u64>,
    report: v1::Report,
    owes_reply: bool,
    orders_may_differ: bool,
    output_requests: Vec<v1::OutputRequest>,
    /// Their epoch and their digest.
    sent_orders: Option<(Epoch, [u8; 32])>,
    sent_resumes: SentResumes,
    sent_clash: Option<String>,
}

#[derive(Default)]
struct LastHeartbeat {
    sequence: u64,
    /// By this controller's monotonic clock.
    arrived: Time,
    /// How far the agent's wall clock is ahead of the leader's.
    clock_offset_ms: i64,
}

impl Session {
    /// `number` is from [`Relay::open`](super::Relay::open), and `node` is the name in the agent's certificate.
    pub fn new(number: u64, node: NodeName, peer_address: String) -> Self {
        Self {
            number,
            node,
            peer_address,
            is_admitted: false,
            last_heartbeat: LastHeartbeat::default(),
            unheard_stop: None,
            report: v1::Report::default(),
            owes_reply: false,
            orders_may_differ: true,
            output_requests: Vec::new(),
            sent_orders: None,
            sent_resumes: SentResumes::default(),
            sent_clash: None,
        }
    }

    /// The reply waits for no leader, so an election does not show to the agent.
    pub fn on_heartbeat(&mut self, heartbeat: v1::Heartbeat, leader: &LeaderStatus) -> Result<Update, SessionError> {
        let v1::Heartbeat { sequence, inventory, report, load, epoch, utc_ms, clock_count } = heartbeat;
        if self.last_heartbeat.sequence >= sequence {
            return Err(InvalidMessage::field("sequence", "it must rise with each heartbeat, from 1").into());
        }
        let cluster_utc_ms = leader.clock.offset.to_utc(leader.clock.now).millis();
        let clock_offset_ms = if utc_ms > 0 { utc_ms - cluster_utc_ms } else { 0 };
        self.last_heartbeat = LastHeartbeat { sequence, arrived: leader.now, clock_offset_ms };
        self.owes_reply = true;
        let inventory = inventory.map(|inventory| self.take_inventory(inventory)).transpose()?;
        let report = report.map(|report| self.take_report(report));
        let load = load.map(|mut load| {
            load.gpus.truncate(NodeSpec::MAX_GPUS as usize);
            v1::Load { clock_offset_ms, ..load }.encode_to_vec()
        });
        let (load, clock_count) = (load.filter(|load| load.len() <= MAX_LOAD_BYTES), clock_count.map(Into::into));
        Ok(Update { sequence, epoch, clock_count, inventory, report, load, is_stopping: self.unheard_stop.is_some() })
    }

    fn take_inventory(&mut self, mut inventory: v1::Inventory) -> Result<Vec<u8>, InvalidMessage> {
        if inventory.address.is_empty() {
            inventory.address.clone_from(&self.peer_address);
        }
        inventory.truncate_texts();
        if inventory.encoded_len() > MAX_HEARTBEAT_BYTES {
            return Err(InvalidMessage::field("inventory", format!("the limit is {MAX_HEARTBEAT_BYTES} bytes")));
        }
        if inventory.stopping {
            self.unheard_stop = Some(self.last_heartbeat.sequence);
        }
        Ok(inventory.encode_to_vec())
    }

    fn take_report(&mut self, mut report: v1::Report) -> Vec<u8> {
        // An agent of release 0.1.0 sets no bound itself.
        report.shrink_to(MAX_HEARTBEAT_BYTES);
        let encoded = report.encode_to_vec();
        self.report = v1::Report { results: Vec::new(), ..report };
        self.orders_may_differ = true;
        encoded
    }

    /// After an error, send the [`farewell`](Self::farewell) if there is one, and end the session.
    pub fn on_mail(&mut self, mail: Mail) -> Result<(), SessionError> {
        self.is_admitted |= mail.is_admitted;
        self.unheard_stop.take_if(|stop| *stop <= mail.heard);
        self.orders_may_differ |= mail.orders_may_differ;
        self.owes_reply |= mail.orders_may_differ || !mail.output_requests.is_empty();
        self.output_requests.extend(mail.output_requests);
        mail.ending.map_or(Ok(()), Err)
    }

    fn may_reply(&self) -> bool {
        self.is_admitted && self.unheard_stop.is_none()
    }

    /// Most heartbeats are answered without a look at the committed state.
    pub fn next_step(&self) -> Step {
        if !self.owes_reply || !self.may_reply() {
            return Step::Wait;
        }
        let report = self.orders_may_differ.then(|| self.report.clone());
        let needs_state = self.orders_may_differ || !self.sent_resumes.is_empty();
        Step::Reply(needs_state.then(|| NodeQuery { node: self.node.clone(), report }))
    }

    /// Leaves out what the agent has been sent already. Also returns what to give to
    /// [`Relay::confirm_resumes`](super::Relay::confirm_resumes).
    pub fn reply(
        &mut self,
        state: Option<NodeState>,
        leader: &LeaderStatus,
    ) -> Result<(v1::Reply, Vec<(GpuUuid, Time)>), SessionError> {
        let mut reply = self.bare_reply(leader);
        let Some(NodeState { session, resumes, orders }) = state else { return Ok((reply, Vec::new())) };
        match session {
            // The entries that admit an agent precede those that give it work, so no other agent hears of that work.
            Some(session) if session != self.number => return Err(SessionError::Replaced { node: self.node.clone() }),
            Some(_) => {}
            None => return Err(SessionError::Lapsed),
        }
        // Deadlines from after a step of the leader's clock would seem too far off, so they wait for the next reply.
        if let Some(orders) = orders.filter(|orders| orders.time <= leader.clock.now + MAX_CLOCK_LAG) {
            self.orders_may_differ = false;
            self.add_changed_orders(orders, leader, &mut reply);
        }
        let update = self.sent_resumes.update(resumes, self.last_heartbeat.sequence);
        reply.mended_gpus = update.to_send;
        Ok((reply, update.confirmed))
    }

    /// An agent that is asked to move is first told not to wait, as it would if its controller had died.
    pub fn farewell(&mut self, cause: &SessionError, leader: &LeaderStatus) -> Option<v1::Reply> {
        let is_move = matches!(cause, SessionError::Move { .. });
        (is_move && self.may_reply()).then(|| v1::Reply { search_spread_ms: 0, ..self.bare_reply(leader) })
    }

    fn bare_reply(&mut self, leader: &LeaderStatus) -> v1::Reply {
        self.owes_reply = false;
        v1::Reply {
            answers: self.last_heartbeat.sequence,
            output_requests: take(&mut self.output_requests),
            clock_offset_ms: self.last_heartbeat.clock_offset_ms,
            clock_count: leader.clock.count().map(Into::into),
            heartbeat_interval_ms: leader.heartbeat_interval.millis() as u32,
            search_spread_ms: leader.reconnect_spread.millis() as u32,
            ..Default::default()
        }
    }

    fn add_changed_orders(&mut self, committed: CommittedOrders, leader: &LeaderStatus, reply: &mut v1::Reply) {
        let CommittedOrders { epoch, index, time, assignments, clash } = committed;
        if self.sent_clash != clash {
            reply.clash = clash.clone().unwrap_or_default();
            self.sent_clash = clash;
        }
        let current = (epoch, assignments.digest());
        if self.sent_orders.replace(current) != Some(current) {
            let now = same_side_of_step(leader.clock.now, leader.clock.last_step, time);
            let arrived = now - leader.now.since(self.last_heartbeat.arrived);
            reply.orders = Some(assignments.orders(epoch, index, arrived));
        }
    }
}

/// Orders give the time that is left until a committed deadline. If ledger time has stepped and the last committed entry
/// is from before that, this takes the step off again.
fn same_side_of_step(now: Time, step: Window, last_entry: Time) -> Time {
    if last_entry < step.end { now - step.length() } else { now }
}
