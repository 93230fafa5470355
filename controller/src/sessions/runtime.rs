//! Drives one [`Session`] in a controller, as a task on the agent's gRPC stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_ledger::NodeName;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::core::{LeaderStatus, NodeQuery, Session, SessionError, Step};
use crate::group::Controller;
use crate::leader::runtime::{Leadership, SessionLink, rejection_status};
use crate::storage::types::StoredMembership;

/// An agent that says nothing for this long has gone, whatever its connection says.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_OUTPUT_REQUESTS: usize = 1024;

pub fn not_leader(leader: Option<String>) -> Status {
    let metadata = leader.map(|address| ("leader", address));
    Reason::NotLeader.status_with_metadata("this controller is not the leader", metadata)
}

impl From<SessionError> for Status {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Invalid(invalid) => invalid.into(),
            SessionError::Refused(refusal) => rejection_status(refusal),
            SessionError::LaterEpoch { .. } | SessionError::Lapsed => Status::unavailable(error.to_string()),
        }
    }
}

/// Serves an agent until its session ends. Returns the stream of replies, of which the last says why it did.
pub fn spawn_session(
    controller: Arc<Controller>,
    leadership: Arc<Leadership>,
    node: NodeName,
    peer_address: String,
    heartbeats: Streaming<v1::Heartbeat>,
) -> mpsc::Receiver<Result<v1::Reply, Status>> {
    let (replies, stream) = mpsc::channel(4);
    let (output_sender, output_requests) = mpsc::channel(MAX_QUEUED_OUTPUT_REQUESTS);
    let link = leadership.sessions.register(node.clone(), output_sender);
    let session = Session::new(link.id, node, peer_address);
    let task = SessionTask { session, controller, leadership, link, replies, sent_members: None };
    tokio::spawn(task.run(heartbeats, output_requests));
    stream
}

struct SessionTask {
    session: Session,
    controller: Arc<Controller>,
    leadership: Arc<Leadership>,
    link: Arc<SessionLink>,
    replies: mpsc::Sender<Result<v1::Reply, Status>>,
    sent_members: Option<Arc<StoredMembership>>,
}

impl SessionTask {
    async fn run(mut self, heartbeats: Streaming<v1::Heartbeat>, output_requests: mpsc::Receiver<v1::OutputRequest>) {
        let (controller, leadership, link) = (self.controller.clone(), self.leadership.clone(), self.link.clone());
        let ending = tokio::select! {
            Err(status) = self.serve(heartbeats, output_requests) => status,
            // The agent may try again: the later session may be a stale one of its own, whose first heartbeat came
            // late.
            () = link.replaced.notified() => {
                Status::unavailable(format!("a later session has taken over node {}", link.node))
            }
            () = link.lapsed.notified() => SessionError::Lapsed.into(),
            () = leadership.ended() => not_leader(controller.other_leader().map(|leader| leader.address)),
        };
        let _ = self.replies.try_send(Err(ending));
        let _ = leadership.execute_for_agent(self.session.close()).await;
        leadership.sessions.unregister(&link);
    }

    async fn serve(
        &mut self,
        mut heartbeats: Streaming<v1::Heartbeat>,
        mut output_requests: mpsc::Receiver<v1::OutputRequest>,
    ) -> Result<Infallible, Status> {
        // The leader wakes only open sessions, so the first input is always a heartbeat.
        loop {
            let (step, output_request) = tokio::select! {
                heartbeat = timeout(HEARTBEAT_TIMEOUT, heartbeats.message()) => {
                    let Ok(Ok(Some(heartbeat))) = heartbeat else {
                        return Err(Status::unavailable("the agent's heartbeats have stopped"));
                    };
                    let (step, load) = self.session.on_heartbeat(heartbeat, self.leadership.clock())?;
                    self.link.set_load(load);
                    (step, None)
                }
                () = self.link.wake.notified() => (self.session.on_wake(), None),
                request = output_requests.recv() => (self.session.on_wake(), request),
            };
            let query = self.follow_until_reply(step).await?;
            self.reply(query, output_request).await?;
        }
    }

    async fn follow_until_reply(&mut self, mut step: Step) -> Result<Option<NodeQuery>, Status> {
        loop {
            step = match step {
                Step::LookUp(lookup) => {
                    let found = self.controller.read(|committed, tables| lookup.run(&committed.state, tables)).await?;
                    self.session.on_records(*found)?
                }
                Step::Ask(command) => {
                    self.session.on_leader_result(self.leadership.execute_for_agent(command).await?)?
                }
                Step::Pulse => {
                    self.leadership.sessions.push_pulse(&self.link);
                    self.session.on_leader_result(Ok(()))?
                }
                Step::Reply(query) => return Ok(query),
            };
        }
    }

    async fn reply(
        &mut self,
        query: Option<NodeQuery>,
        output_request: Option<v1::OutputRequest>,
    ) -> Result<(), Status> {
        let mut state = None;
        if let Some(query) = query {
            let read =
                self.controller.read(|committed, tables| query.run(&committed.state.ledger, tables, committed.index()));
            state = Some(read.await?);
        }
        let leader = LeaderStatus {
            clock: self.leadership.clock(),
            timeouts: self.controller.tuning.liveness_timeouts(),
            agents: self.leadership.sessions.count(),
            inherited_nodes: self.leadership.inherited_nodes,
        };
        let (mut reply, commands) = self.session.reply(state, &leader);
        for command in commands {
            self.leadership.execute_for_agent(Box::new(command)).await?.map_err(rejection_status)?;
        }
        reply.output_requests.extend(output_request);
        reply.controllers = self.members_if_changed();
        let sent = self.replies.send_timeout(Ok(reply), HEARTBEAT_TIMEOUT).await;
        sent.map_err(|_| Status::unavailable("the agent does not read its replies"))
    }

    /// The controllers' addresses, or none if the agent has been sent them already.
    fn members_if_changed(&mut self) -> Vec<String> {
        let members = self.controller.raft.server_metrics().borrow_watched().membership_config.clone();
        if self.sent_members.as_ref().is_some_and(|sent| sent.log_id() == members.log_id()) {
            return Vec::new();
        }
        self.sent_members.insert(members).nodes().map(|(_, node)| node.addr.clone()).collect()
    }
}
