//! `berth.v1.Agents`: one task for each agent's session with the leader.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_ledger::{Epoch, NodeName, NodeSpec, Time};
use berth_planner::SchedulerError;
use berth_proto::convert::required;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::agents_server::Agents;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::allocations::create::rejection_status;
use super::auth::caller;
use super::service::routing::Route;
use super::{ReplyStream, RpcResult, Service};
use crate::group::controller::Controller;
use crate::leader::{Leadership, SessionLink};
use crate::raft::StoredMembership;
use crate::sessions::core::resumed_gpus::ResumedGpus;
use crate::sessions::core::{self, Assignments};

/// An agent that says nothing for this long has gone, whatever its connection says.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_OUTPUT_REQUESTS: usize = 1024;

#[tonic::async_trait]
impl Agents for Service {
    type SessionStream = ReplyStream<v1::Reply>;

    async fn session(&self, request: Request<Streaming<v1::Heartbeat>>) -> RpcResult<Self::SessionStream> {
        let seen_at = caller::connection(&request).from.ip().to_canonical().to_string();
        let (node, heartbeats) = (caller::agent(&request)?, request.into_inner());
        let leadership = match self.route(false).await? {
            Route::Here(leadership) => leadership,
            Route::There(leader) => return Err(not_leader(Some(leader.address))),
        };
        let (replies, stream) = mpsc::channel(4);
        let (output_requests, output_queue) = mpsc::channel(MAX_QUEUED_OUTPUT_REQUESTS);
        let link = SessionLink {
            wake: Default::default(),
            replaced: Default::default(),
            lapsed: Default::default(),
            output_requests,
            load: Default::default(),
        };
        let session = Session {
            controller: self.controller.clone(),
            leadership,
            node,
            seen_at,
            clock_offset_ms: 0,
            link: Arc::new(link),
            replies,
            report: v1::Report::default(),
            answers: 0,
            heard: Time::default(),
            sent: None,
            resumed_gpus: ResumedGpus::default(),
            sent_members: None,
            sent_clash: None,
        };
        tokio::spawn(session.serve(heartbeats, output_queue));
        Ok(Response::new(stream.into()))
    }

    async fn send_output(&self, request: Request<Streaming<v1::OutputPiece>>) -> RpcResult<v1::SendOutputResponse> {
        self.relay_output(caller::agent(&request)?, request.into_inner()).await?;
        Ok(Response::new(v1::SendOutputResponse {}))
    }

    type ReceiveInputStream = ReplyStream<v1::Input>;

    async fn receive_input(&self, request: Request<Streaming<v1::InputPiece>>) -> RpcResult<Self::ReceiveInputStream> {
        self.relay_input(caller::agent(&request)?, request.into_inner()).await.map(Response::new)
    }
}

fn not_leader(leader: Option<String>) -> Status {
    Reason::NotLeader
        .status_with_metadata("this controller is not the leader", leader.map(|address| ("leader", address)))
}

/// The agent must introduce itself again.
fn lapsed() -> Status {
    Status::unavailable("this session has lapsed")
}

struct Session {
    controller: Arc<Controller>,
    leadership: Arc<Leadership>,
    node: NodeName,
    /// The address that its connection comes from.
    seen_at: String,
    clock_offset_ms: i64,
    link: Arc<SessionLink>,
    replies: mpsc::Sender<Result<v1::Reply, Status>>,
    report: v1::Report,
    /// The last heartbeat's sequence, and the ledger time at which it came.
    answers: u64,
    heard: Time,
    sent: Option<(Epoch, Assignments)>,
    resumed_gpus: ResumedGpus,
    sent_members: Option<Arc<StoredMembership>>,
    sent_clash: Option<String>,
}

impl Session {
    async fn serve(mut self, heartbeats: Streaming<v1::Heartbeat>, output_queue: mpsc::Receiver<v1::OutputRequest>) {
        let (leadership, link, node) = (self.leadership.clone(), self.link.clone(), self.node.clone());
        let controller = self.controller.clone();
        let ending = tokio::select! {
            Err(status) = self.exchange(heartbeats, output_queue) => status,
            // Not final: the later one may be a stale session of this very agent, whose first heartbeat came late.
            () = link.replaced.notified() => Status::unavailable(format!("a later session has taken over node {node}")),
            () = link.lapsed.notified() => lapsed(),
            () = leadership.ended() => not_leader(controller.other_leader().map(|leader| leader.address)),
        };
        let _ = self.replies.try_send(Err(ending));
        let (owner, name) = (leadership.clone(), node.clone());
        let close = leadership.tell(move |scheduler| {
            if owner.sessions.is_current(&name, &link) {
                owner.sessions.remove(&name);
                scheduler.disconnect(&name);
            }
        });
        let _ = close.await;
    }

    async fn exchange(
        &mut self,
        mut heartbeats: Streaming<v1::Heartbeat>,
        mut output_queue: mpsc::Receiver<v1::OutputRequest>,
    ) -> Result<Infallible, Status> {
        let mut next_heartbeat = async || match timeout(HEARTBEAT_TIMEOUT, heartbeats.message()).await {
            Ok(Ok(Some(heartbeat))) => Ok(heartbeat),
            _ => Err(Status::unavailable("the agent's heartbeats have stopped")),
        };
        let first = next_heartbeat().await?;
        self.check_epoch(Epoch(first.epoch)).await?;
        self.hear(first, true).await?;
        self.reply(true, Vec::new()).await?;
        loop {
            let (orders_may_differ, output_request) = tokio::select! {
                heartbeat = next_heartbeat() => (self.hear(heartbeat?, false).await?, None),
                () = self.link.wake.notified() => (true, None),
                request = output_queue.recv() => (true, request),
            };
            self.reply(orders_may_differ, output_request.into_iter().collect()).await?;
        }
    }

    /// The agent would ignore this leader's orders, so its node must not pass for one that takes work.
    async fn check_epoch(&self, followed: Epoch) -> Result<(), Status> {
        if followed > self.leadership.tell(|scheduler| scheduler.ledger().header().epoch).await? {
            return Err(Status::unavailable(format!(
                "node {} has followed a group that was formed or restored after this one; \
                 to go back to this ledger, back it up and restore it",
                self.node
            )));
        }
        Ok(())
    }

    /// True if the heartbeat brought a new report.
    async fn hear(&mut self, heartbeat: v1::Heartbeat, first: bool) -> Result<bool, Status> {
        let clock = self.leadership.clock();
        (self.answers, self.heard) = (heartbeat.sequence, clock.now());
        let utc_ms = clock.offset.to_utc(self.heard).millis();
        self.clock_offset_ms = if heartbeat.utc_ms > 0 { heartbeat.utc_ms - utc_ms } else { 0 };
        let load = heartbeat.load.map(|mut load| {
            load.gpus.truncate(NodeSpec::MAX_GPUS as usize);
            v1::Load { clock_offset_ms: self.clock_offset_ms, ..load }
        });
        *self.link.load.lock().expect("no panic under this lock") = load;
        let addressed = |mut wire: v1::Inventory| {
            if wire.address.is_empty() {
                wire.address.clone_from(&self.seen_at);
            }
            core::parse_inventory(&self.node, wire)
        };
        let inventory = heartbeat.inventory.map(addressed).transpose()?;
        let mut attempts = heartbeat.report.as_ref().map(core::parse_attempts).transpose()?;
        let results_epoch = heartbeat.report.as_ref().and_then(|report| report.results_epoch).map(Epoch);
        let mut records = Vec::new();
        if let Some(mut found) = attempts.take_if(|_| results_epoch > Some(Epoch::default())) {
            let look_up = self.controller.read(move |committed, tables| {
                Ok((core::look_up_reported(&committed.state, tables, &mut found)?, Some(found)))
            });
            (records, attempts) = look_up.await?;
        }
        let (leadership, node, link) = (self.leadership.clone(), self.node.clone(), self.link.clone());
        // Sessions change hands on the scheduler's thread, so that a replaced one can never overwrite its successor's news.
        let heard = if first {
            let (inventory, attempts) = (required("inventory", inventory)?, required("report", attempts)?);
            let connect = self.leadership.tell_and_commit(move |scheduler| {
                scheduler.report_clock_count(&node, heartbeat.clock_count.map(Into::into));
                scheduler.connect(inventory, attempts)?;
                scheduler.report_results(&node, results_epoch, records);
                leadership.sessions.insert(node, link);
                Ok(())
            });
            // A restarted agent may have forgotten what it reported, so its first orders must show what came of that.
            let connected = connect.await?;
            if let (Err(SchedulerError::ClonedAgent { .. } | SchedulerError::NameTaken(_)), Some(other)) =
                (&connected, self.leadership.sessions.get(&self.node))
            {
                other.wake.notify_one();
            }
            connected
        } else if inventory.is_none() && attempts.is_none() {
            leadership.sessions.pulse(node, link);
            Ok(())
        } else {
            let beat = self.leadership.tell(move |scheduler| match leadership.sessions.is_current(&node, &link) {
                true => scheduler
                    .heartbeat(&node, inventory, attempts)
                    .map(|()| scheduler.report_results(&node, results_epoch, records)),
                false => Ok(()),
            });
            beat.await?
        };
        heard.map_err(|rejection| match rejection {
            SchedulerError::UnknownNode(_) => lapsed(),
            other => rejection_status(other),
        })?;
        Ok(heartbeat.report.map(|report| self.report = v1::Report { results: Vec::new(), ..report }).is_some())
    }

    async fn reply(&mut self, orders_may_differ: bool, output_requests: Vec<v1::OutputRequest>) -> Result<(), Status> {
        let leader = (&*self.controller, &*self.leadership);
        let mended_gpus = self.resumed_gpus.due(leader, &self.node, self.answers, orders_may_differ).await?;
        let (answers, clock_offset_ms) = (self.answers, self.clock_offset_ms);
        let mut reply = v1::Reply { answers, output_requests, mended_gpus, clock_offset_ms, ..Default::default() };
        reply.clock_count = self.leadership.clock().count().map(Into::into);
        if orders_may_differ {
            let (node, report) = (self.node.clone(), self.report.clone());
            let current = self.controller.read(move |committed, tables| {
                let (ledger, index) =
                    (&committed.state.ledger, committed.position.last_log_id.map_or(0, |id| id.index));
                let clash = ledger.fleet().node(node.as_str()).and_then(|node| node.condition.clash.clone());
                let assignments = Assignments::for_node(ledger, tables, &node, &report)?;
                Ok((index, ledger.header().time, clash, (ledger.header().epoch, assignments)))
            });
            let (index, last_entry, clash, current) = current.await?;
            if self.sent_clash != clash {
                reply.clash = clash.clone().unwrap_or_default();
                self.sent_clash = clash;
            }
            if self.sent.as_ref() != Some(&current) {
                let heard = core::heard_as_committed(self.heard, self.leadership.clock().last_step, last_entry);
                reply.orders = Some(current.1.orders(current.0, index, heard));
                self.sent = Some(current);
            }
        }
        let members = self.controller.raft.server_metrics().borrow_watched().membership_config.clone();
        if self.sent_members.as_ref().is_none_or(|sent| sent.log_id() != members.log_id()) {
            reply.controllers = members.nodes().map(|(_, node)| node.addr.clone()).collect();
            self.sent_members = Some(members);
        }
        let (timers, agents) = (self.controller.tuning.timers(), self.leadership.sessions.count());
        reply.heartbeat_interval_ms = timers.heartbeat_interval(agents).millis() as u32;
        // The first to find a new leader must know of all that are on their way.
        reply.search_spread_ms = timers.reconnect_spread(agents.max(self.leadership.inherited_nodes)).millis() as u32;
        let sent = self.replies.send_timeout(Ok(reply), HEARTBEAT_TIMEOUT).await;
        sent.map_err(|_| Status::unavailable("the agent does not read its replies"))
    }
}
