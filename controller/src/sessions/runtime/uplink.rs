//! Keeps a link from this controller's [`Relay`] to whichever controller leads, and tells the relay of the replica.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_planner::LivenessTimeouts;
use berth_proto::MAX_REPLY_BYTES;
use futures::StreamExt;
use futures::stream::BoxStream;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::held::HeldSessions;
use super::leader_end::{applied_index, serve_link};
use crate::group::Controller;
use crate::leader::runtime::Leaderships;
use crate::raft::Lane;
use crate::sessions::core::{Relay, RelayBatch, RelayReply, SessionError};

const BATCH_INTERVAL: Duration = Duration::from_millis(Relay::BATCH_INTERVAL.millis());
/// A link that has carried no reply for this long is of no more use.
const REPLY_TIMEOUT: Duration = Duration::from_millis(LivenessTimeouts::LET_GO_AFTER.millis());
/// Between tries for a link, unless the leader changes.
const RETRY_DELAY: Duration = Duration::from_millis(100);

type Replies = BoxStream<'static, Result<RelayReply, Status>>;

pub async fn keep_relaying(
    held: Arc<HeldSessions>,
    controller: Arc<Controller>,
    leaderships: Leaderships,
) -> Infallible {
    let uplink = Uplink { held: &held, controller: &controller };
    tokio::select! {
        never = uplink.keep_linked(leaderships) => never,
        never = uplink.keep_waking() => never,
    }
}

struct Uplink<'a> {
    held: &'a HeldSessions,
    controller: &'a Arc<Controller>,
}

impl Uplink<'_> {
    async fn keep_waking(&self) -> Infallible {
        let mut nodes_to_tell = self.controller.replica.nodes_to_tell();
        loop {
            let nodes = nodes_to_tell.recv().await;
            self.held.with_relay(|relay, _| match nodes {
                Ok(nodes) => nodes.iter().for_each(|node| relay.wake(node)),
                // The sender lives as long as the controller, so an error only means that some were missed.
                Err(_) => relay.wake_all(),
            });
        }
    }

    async fn keep_linked(&self, mut leaderships: Leaderships) -> Infallible {
        let mut metrics = self.controller.raft.server_metrics();
        loop {
            let link_again_and_again = async {
                loop {
                    let Err(cause) = self.link(&mut leaderships).await;
                    tracing::debug!("no link to a leader: {}", berth_client::describe_status(&cause));
                    tokio::select! {
                        () = sleep(RETRY_DELAY) => {}
                        Ok(()) = leaderships.changed() => {}
                        Ok(()) = metrics.changed() => {}
                    }
                }
            };
            tokio::select! {
                () = link_again_and_again => {}
                cause = self.await_letting_go() => tracing::warn!("this controller lets its agents go: {cause}"),
            }
        }
    }

    fn check_fit(&self) -> Result<(), Status> {
        if self.controller.is_removed() {
            Err(self.controller.no_leader())
        } else {
            self.controller.integrity.check_fit()
        }
    }

    /// Returns once this controller has let its agents go, with the cause.
    async fn await_letting_go(&self) -> String {
        loop {
            sleep(BATCH_INTERVAL).await;
            let (fitness, applied) = (self.check_fit(), applied_index(self.controller));
            let cause = self.held.with_relay(|relay, now| {
                relay.on_applied(applied);
                match fitness {
                    Ok(()) => relay.let_go_if_out_of_touch(now).then(|| SessionError::OutOfTouch.to_string()),
                    Err(unfit) => relay.let_go(|| unfit.clone().into()).then(|| unfit.message().to_owned()),
                }
            });
            if let Some(cause) = cause {
                return cause;
            }
        }
    }

    /// Runs one link, until it fails or another controller leads.
    async fn link(&self, leaderships: &mut Leaderships) -> Result<Infallible, Status> {
        let (controller, leadership) = (self.controller, leaderships.borrow_and_update().clone());
        self.check_fit()?;
        let (batches, queued) = mpsc::channel(1);
        let queued = ReceiverStream::new(queued);
        let Some(leader) = controller.other_leader() else {
            let leadership = leadership.ok_or_else(|| controller.no_leader())?;
            return self
                .carry(batches, serve_link(controller.clone(), leadership, controller.id, queued).boxed())
                .await;
        };
        let link = async {
            // Replication goes only from the leader, so this lane is idle in the other direction.
            let peer = controller.peers.client(&leader.address, Lane::Replication)?;
            let mut peer = peer.max_decoding_message_size(MAX_REPLY_BYTES);
            let _ = batches.try_send(RelayBatch { sender: controller.id, target: leader.id, ..Default::default() });
            let replies = timeout(REPLY_TIMEOUT, peer.relay(queued)).await.map_err(|_| silent_leader())??;
            self.carry(batches, replies.into_inner().boxed()).await
        };
        // A frozen leader never closes the link. One that is only slow keeps it, even while this member stands for election.
        let mut metrics = controller.raft.server_metrics();
        let succeeded = async {
            while metrics.borrow_watched().current_leader.is_none_or(|id| id == leader.id) {
                metrics.changed().await.map_err(|_| controller.no_leader())?;
            }
            Err(Status::unavailable("another controller leads"))
        };
        tokio::select! {
            result = link => result,
            result = succeeded => result,
        }
    }

    async fn carry(&self, batches: mpsc::Sender<RelayBatch>, replies: Replies) -> Result<Infallible, Status> {
        self.held.with_relay(Relay::begin_link);
        tokio::select! {
            result = self.send_batches(batches) => result,
            result = self.take_replies(replies) => result,
        }
    }

    /// A batch is made only when the link has room for it, so news gathers while the leader is busy.
    async fn send_batches(&self, batches: mpsc::Sender<RelayBatch>) -> Result<Infallible, Status> {
        let mut ticks = interval(BATCH_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_due = tokio::select! {
                _ = ticks.tick() => true,
                () = self.held.urgent.notified() => false,
            };
            let room = batches.reserve().await.map_err(|_| Status::unavailable("the leader has closed the link"))?;
            if let Some(batch) =
                self.held.with_relay(|relay, now| (is_due || relay.is_urgent()).then(|| relay.take_batch(now)))
            {
                room.send(batch);
            }
        }
    }

    async fn take_replies(&self, mut replies: Replies) -> Result<Infallible, Status> {
        let (mut entries, mut awaits_entries) = (self.controller.replica.digests(), false);
        loop {
            let reply = tokio::select! {
                reply = timeout(REPLY_TIMEOUT, replies.next()) => reply.ok().flatten().ok_or_else(silent_leader)??,
                Ok(()) = entries.changed(), if awaits_entries => RelayReply::default(),
            };
            let applied = entries.borrow_and_update().latest().map_or(0, |latest| latest.index);
            awaits_entries = self.held.with_relay(|relay, now| {
                relay.on_reply(reply, now);
                relay.on_applied(applied);
                relay.awaits_entries()
            });
        }
    }
}

fn silent_leader() -> Status {
    Status::unavailable("the leader has stopped answering")
}
