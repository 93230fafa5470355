//! One session as a state machine: what each heartbeat means for the leader, and what its reply must still carry.

use std::fmt::Debug;
use std::io;

use berth_ledger::{ClockCount, Epoch, NodeName, NodeSpec, Time, Window};
use berth_planner::{LivenessTimeouts, SchedulerError};
use berth_proto::convert::{InvalidMessage, required};
use berth_proto::v1;

use super::node_query::{CommittedOrders, NodeQuery, NodeState};
use super::orders::Assignments;
use super::recovery::look_up_reported;
use super::reports::{parse_attempts, parse_inventory};
use super::resumed_gpus::SentResumes;
use crate::clocks::LeaderClock;
use crate::leader::core::{AgentCommand, AgentNews, SessionId};
use crate::state::{State, Tables};

/// What the driver must do next.
pub enum Step {
    /// Run this on the committed state, and give the result to [`Session::on_records`].
    LookUp(Box<RecordLookup>),
    /// Give this to the leader, and its result to [`Session::on_leader_result`].
    Ask(Box<AgentCommand>),
    /// Give the leader a pulse, and go straight on to [`Session::on_leader_result`] with a success.
    Pulse,
    /// Run the query, if there is one, on the committed state. Then send what [`Session::reply`] returns.
    Reply(Option<NodeQuery>),
}

/// Why a session ends. The driver then gives the leader [`Session::close`].
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// The agent would ignore this leader's orders, so its node must not pass for one that takes work.
    #[error(
        "node {node} has followed a group that was formed or restored after this one; \
         to go back to this ledger, back it up and restore it"
    )]
    LaterEpoch { node: NodeName },
    /// The agent must introduce itself again.
    #[error("this session has lapsed")]
    Lapsed,
    #[error(transparent)]
    Refused(SchedulerError),
}

/// What every reply tells of the leader.
pub struct LeaderStatus {
    pub clock: LeaderClock,
    pub timeouts: LivenessTimeouts,
    /// How many nodes have a session, and how many were up at the takeover.
    pub agents: usize,
    pub inherited_nodes: usize,
}

/// After a restore, a report names allocations that the leader does not have in memory.
pub struct RecordLookup {
    news: AgentNews,
    clock_count: Option<ClockCount>,
}

impl RecordLookup {
    pub fn run(mut self: Box<Self>, state: &State, tables: &impl Tables) -> io::Result<Box<Self>> {
        if let Some(attempts) = &mut self.news.attempts {
            self.news.records = look_up_reported(state, tables, attempts)?;
        }
        Ok(self)
    }
}

pub struct Session {
    id: SessionId,
    node: NodeName,
    /// The address that the agent's connection comes from.
    peer_address: String,
    /// The leader has accepted its first heartbeat.
    is_open: bool,
    last_heartbeat: LastHeartbeat,
    report: v1::Report,
    sent_orders: Option<(Epoch, Assignments)>,
    sent_resumes: SentResumes,
    sent_clash: Option<String>,
}

#[derive(Default)]
struct LastHeartbeat {
    sequence: u64,
    /// In ledger time.
    arrived: Time,
    /// How far the agent's wall clock is ahead of the leader's.
    clock_offset_ms: i64,
    has_report: bool,
}

impl Session {
    /// `node` is the name in the agent's certificate.
    pub fn new(id: SessionId, node: NodeName, peer_address: String) -> Self {
        Self {
            id,
            node,
            peer_address,
            is_open: false,
            last_heartbeat: LastHeartbeat::default(),
            report: v1::Report::default(),
            sent_orders: None,
            sent_resumes: SentResumes::default(),
            sent_clash: None,
        }
    }

    /// Also returns the node's load, which is shown to users but never goes to the leader's core.
    pub fn on_heartbeat(
        &mut self,
        heartbeat: v1::Heartbeat,
        clock: LeaderClock,
    ) -> Result<(Step, Option<v1::Load>), SessionError> {
        if !self.is_open && Epoch(heartbeat.epoch) > clock.epoch {
            return Err(SessionError::LaterEpoch { node: self.node.clone() });
        }
        let utc_ms = clock.offset.to_utc(clock.now).millis();
        let clock_offset_ms = if heartbeat.utc_ms > 0 { heartbeat.utc_ms - utc_ms } else { 0 };
        let has_report = heartbeat.report.is_some();
        self.last_heartbeat =
            LastHeartbeat { sequence: heartbeat.sequence, arrived: clock.now, clock_offset_ms, has_report };
        let load = heartbeat.load.map(|mut load| {
            load.gpus.truncate(NodeSpec::MAX_GPUS as usize);
            v1::Load { clock_offset_ms, ..load }
        });

        let news = self.parse_news(heartbeat.inventory, heartbeat.report)?;
        let clock_count = heartbeat.clock_count.map(Into::into);
        let step = if news.results_epoch > Some(Epoch::default()) {
            Step::LookUp(Box::new(RecordLookup { news, clock_count }))
        } else {
            self.pass_on(news, clock_count)?
        };
        Ok((step, load))
    }

    fn parse_news(
        &mut self,
        inventory: Option<v1::Inventory>,
        report: Option<v1::Report>,
    ) -> Result<AgentNews, InvalidMessage> {
        let mut news = AgentNews::default();
        if let Some(mut inventory) = inventory {
            if inventory.address.is_empty() {
                inventory.address.clone_from(&self.peer_address);
            }
            news.inventory = Some(parse_inventory(&self.node, inventory)?);
        }
        if let Some(report) = report {
            news.attempts = Some(parse_attempts(&report)?);
            news.results_epoch = report.results_epoch.map(Epoch);
            self.report = v1::Report { results: Vec::new(), ..report };
        }
        Ok(news)
    }

    pub fn on_records(&self, lookup: RecordLookup) -> Result<Step, SessionError> {
        self.pass_on(lookup.news, lookup.clock_count)
    }

    fn pass_on(&self, news: AgentNews, clock_count: Option<ClockCount>) -> Result<Step, SessionError> {
        let session = self.id;
        let command = if !self.is_open {
            let AgentNews { inventory, attempts, results_epoch, records } = news;
            let (inventory, attempts) = (required("inventory", inventory)?, required("report", attempts)?);
            AgentCommand::Open { session, inventory, attempts, results_epoch, records, clock_count }
        } else if news.inventory.is_some() || news.attempts.is_some() {
            AgentCommand::Heartbeat { session, node: self.node.clone(), news }
        } else {
            return Ok(Step::Pulse);
        };
        Ok(Step::Ask(Box::new(command)))
    }

    pub fn on_leader_result(&mut self, result: Result<(), SchedulerError>) -> Result<Step, SessionError> {
        match result {
            Ok(()) => {
                self.is_open = true;
                Ok(self.prepare_reply(self.last_heartbeat.has_report))
            }
            Err(SchedulerError::UnknownNode(_)) => Err(SessionError::Lapsed),
            Err(refusal) => Err(SessionError::Refused(refusal)),
        }
    }

    /// The node's orders may have changed, or there is something else to tell the agent.
    pub fn on_wake(&self) -> Step {
        self.prepare_reply(true)
    }

    /// Most heartbeats are answered without a look at the committed state.
    fn prepare_reply(&self, orders_may_differ: bool) -> Step {
        let needs_state = orders_may_differ || !self.sent_resumes.is_empty();
        let query = || NodeQuery { node: self.node.clone(), report: orders_may_differ.then(|| self.report.clone()) };
        Step::Reply(needs_state.then(query))
    }

    /// Leaves out what the agent has been sent already. The commands must reach the leader before the reply is sent.
    pub fn reply(&mut self, state: Option<NodeState>, leader: &LeaderStatus) -> (v1::Reply, Vec<AgentCommand>) {
        // The first agents to find a new leader must allow for all those that are still on their way.
        let expected_agents = leader.agents.max(leader.inherited_nodes);
        let mut reply = v1::Reply {
            answers: self.last_heartbeat.sequence,
            clock_offset_ms: self.last_heartbeat.clock_offset_ms,
            clock_count: leader.clock.count().map(Into::into),
            heartbeat_interval_ms: leader.timeouts.heartbeat_interval(leader.agents).millis() as u32,
            search_spread_ms: leader.timeouts.reconnect_spread(expected_agents).millis() as u32,
            ..Default::default()
        };
        let Some(NodeState { resumes, orders }) = state else { return (reply, Vec::new()) };
        if let Some(orders) = orders {
            self.add_changed_orders(orders, leader.clock.last_step, &mut reply);
        }
        let Some(resumes) = resumes else { return (reply, Vec::new()) };
        let update = self.sent_resumes.update(resumes, self.last_heartbeat.sequence);
        reply.mended_gpus = update.to_send;
        let confirm = |(gpu, at)| AgentCommand::ConfirmResume { node: self.node.clone(), gpu, at };
        (reply, update.confirmed.into_iter().map(confirm).collect())
    }

    fn add_changed_orders(&mut self, committed: CommittedOrders, last_step: Window, reply: &mut v1::Reply) {
        let CommittedOrders { epoch, index, time, assignments, clash } = committed;
        if self.sent_clash != clash {
            reply.clash = clash.clone().unwrap_or_default();
            self.sent_clash = clash;
        }
        let current = (epoch, assignments);
        if self.sent_orders.as_ref() != Some(&current) {
            let arrived = same_side_of_step(self.last_heartbeat.arrived, last_step, time);
            let (epoch, assignments) = self.sent_orders.insert(current);
            reply.orders = Some(assignments.orders(*epoch, index, arrived));
        }
    }

    pub fn close(&self) -> Box<AgentCommand> {
        Box::new(AgentCommand::Close { session: self.id, node: self.node.clone() })
    }
}

/// Orders give the time from a heartbeat's arrival to a committed deadline. If ledger time has stepped, the two may lie
/// on different sides of the step, so this moves the arrival to the side of the last committed entry.
fn same_side_of_step(arrived: Time, step: Window, last_entry: Time) -> Time {
    match (arrived >= step.end, last_entry >= step.end) {
        (false, true) => arrived + step.length(),
        (true, false) => arrived - step.length(),
        _ => arrived,
    }
}
