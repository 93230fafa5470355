//! Drives one [`Session`] in a controller, as a task on the agent's gRPC stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_ledger::NodeName;
use berth_proto::v1;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};
use tonic::{Status, Streaming};
use xxhash_rust::xxh3::xxh3_64;

use super::held::HeldSessions;
use crate::group::Controller;
use crate::sessions::core::{NodeQuery, Session, SessionError, Step};
use crate::storage::types::StoredMembership;

/// An agent that says nothing for this long has gone, whatever its connection says.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves an agent until its session ends. Returns the stream of replies, of which the last says why it did.
pub fn spawn_session(
    controller: Arc<Controller>,
    held: Arc<HeldSessions>,
    node: NodeName,
    peer_address: String,
    heartbeats: Streaming<v1::Heartbeat>,
) -> Result<mpsc::Receiver<Result<v1::Reply, Status>>, Status> {
    let (replies, stream) = mpsc::channel(4);
    let (number, has_mail) = held.open(node.clone())?;
    let name_hash = xxh3_64(node.as_str().as_bytes());
    let session = Session::new(number, node, peer_address);
    let task = SessionTask { number, name_hash, session, controller, held, has_mail, replies, sent_members: None };
    tokio::spawn(task.run(heartbeats));
    Ok(stream)
}

struct SessionTask {
    number: u64,
    name_hash: u64,
    session: Session,
    controller: Arc<Controller>,
    held: Arc<HeldSessions>,
    has_mail: Arc<Notify>,
    replies: mpsc::Sender<Result<v1::Reply, Status>>,
    /// With the leader that was put last among them.
    sent_members: Option<(Arc<StoredMembership>, Option<u64>)>,
}

impl SessionTask {
    async fn run(mut self, heartbeats: Streaming<v1::Heartbeat>) {
        let Err(ending) = self.serve(heartbeats).await;
        self.held.close(self.number);
        let leader = self.held.with_relay(|relay, now| relay.leader_status(now));
        if let Some(farewell) = leader.ok().and_then(|leader| self.session.farewell(&ending, &leader)) {
            let _ = self.replies.try_send(Ok(farewell));
        }
        let _ = self.replies.try_send(Err(ending.into()));
    }

    async fn serve(&mut self, mut heartbeats: Streaming<v1::Heartbeat>) -> Result<Infallible, SessionError> {
        let mut deadline = Instant::now() + HEARTBEAT_TIMEOUT;
        loop {
            tokio::select! {
                heartbeat = timeout_at(deadline, heartbeats.message()) => {
                    let Ok(Ok(Some(heartbeat))) = heartbeat else {
                        return Err(Status::unavailable("the agent's heartbeats have stopped").into());
                    };
                    deadline = Instant::now() + HEARTBEAT_TIMEOUT;
                    let leader = self.held.with_relay(|relay, now| relay.leader_status(now))?;
                    let update = self.session.on_heartbeat(heartbeat, &leader)?;
                    self.held.with_relay(|relay, now| relay.update(self.number, update, now));
                }
                () = self.has_mail.notified() => {
                    self.session.on_mail(self.held.with_relay(|relay, _| relay.take_mail(self.number)))?;
                }
            }
            if let Step::Reply(query) = self.session.next_step() {
                self.reply(query).await?;
            }
        }
    }

    async fn reply(&mut self, query: Option<NodeQuery>) -> Result<(), SessionError> {
        let mut state = None;
        if let Some(query) = query {
            self.controller.integrity.await_fit().await?;
            let read =
                self.controller.read(|committed, tables| query.run(&committed.state.ledger, tables, committed.index()));
            state = Some(read.await?);
        }
        let leader = self.held.with_relay(|relay, now| relay.leader_status(now))?;
        let (mut reply, confirmed) = self.session.reply(state, &leader)?;
        if !confirmed.is_empty() {
            self.held.with_relay(|relay, _| relay.confirm_resumes(self.number, confirmed));
        }
        reply.controllers = self.members_if_changed();
        let sent = self.replies.send_timeout(Ok(reply), HEARTBEAT_TIMEOUT).await;
        sent.map_err(|_| Status::unavailable("the agent does not read its replies").into())
    }

    /// The controllers' addresses in the order in which to try them, or none if the agent has been sent that already.
    fn members_if_changed(&mut self) -> Vec<String> {
        let metrics = self.controller.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let (members, leader) = (&metrics.membership_config, metrics.current_leader);
        let is_known = |(sent, last): &(Arc<StoredMembership>, Option<u64>)| {
            sent.log_id() == members.log_id() && (leader.is_none() || leader == *last)
        };
        if self.sent_members.as_ref().is_some_and(is_known) {
            return Vec::new();
        }
        self.sent_members = Some((members.clone(), leader));
        // Each node has an order of its own, so that a dead controller's agents spread over the other followers.
        let mut members = Vec::from_iter(members.nodes());
        members.sort_by_key(|&(&id, _)| (Some(id) == leader, xxh3_64(&(id ^ self.name_hash).to_le_bytes())));
        members.into_iter().map(|(_, node)| node.addr.clone()).collect()
    }
}
