//! How the rest of a controller gives commands to its leader, and waits for the replies.

use std::sync::Arc;
use std::time::Duration;

use berth_planner::SchedulerError;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tonic::Status;

use super::session_links::SessionLinks;
use crate::clocks::{self, LeaderClock};
use crate::group::Controller;
use crate::leader::core::{AgentCommand, Command, Outcome, Reply, Request, UserCommand};

const LEADERSHIP_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Has a value while this controller leads and is ready to decide.
pub type Leaderships = watch::Receiver<Option<Arc<Leadership>>>;

pub(super) type ReplySender = oneshot::Sender<Reply<()>>;

pub(super) fn deliver(Reply { reply_to, result, needs_leadership_check }: Reply<ReplySender>) {
    // The caller may have left.
    let _ = reply_to.send(Reply { reply_to: (), result, needs_leadership_check });
}

/// This controller's leadership in one Raft term.
pub struct Leadership {
    pub(super) user_requests: mpsc::Sender<Request<ReplySender>>,
    /// These have a channel of their own, so that they wait behind no user's.
    pub(super) agent_requests: mpsc::Sender<Request<ReplySender>>,
    /// It closes when the leadership ends.
    pub(super) alive: watch::Receiver<()>,
    pub(super) clock: watch::Receiver<LeaderClock>,
    pub sessions: Arc<SessionLinks>,
    /// How many nodes were up at the takeover.
    pub inherited_nodes: usize,
}

pub struct AgentReply(oneshot::Receiver<Reply<()>>);

impl AgentReply {
    pub async fn result(self) -> Result<Result<(), SchedulerError>, Status> {
        Ok(self.0.await.map_err(|_| lost_leadership())?.result.map(drop))
    }
}

fn lost_leadership() -> Status {
    Reason::NoQuorum.status("the leader changed while it was answering")
}

impl Leadership {
    /// Returns once the result is committed, or known to be up to date. After a `Status`, the outcome is unknown.
    ///
    /// The command is boxed before the future is made, since a batch holds a thousand of these futures.
    pub fn execute(
        &self,
        controller: &Controller,
        command: UserCommand,
        action: Option<Box<v1::Action>>,
    ) -> impl Future<Output = Result<Result<Outcome, SchedulerError>, Status>> {
        let command = Command::from(command);
        async move {
            let reply = self.call(&self.user_requests, command, action).await?;
            if reply.needs_leadership_check {
                let check = Box::pin(timeout(LEADERSHIP_CHECK_TIMEOUT, controller.read_index()));
                check.await.map_err(|_| lost_leadership())??;
                self.alive.has_changed().map_err(|_| lost_leadership())?;
            }
            Ok(reply.result)
        }
    }

    /// Returns once the command has its place in the queue, so that many can be under way and still keep their order.
    pub async fn send_for_agent(&self, command: AgentCommand) -> Result<AgentReply, Status> {
        let (reply_to, reply) = oneshot::channel();
        let request = Request { command: command.into(), action: None, reply_to };
        self.agent_requests.send(request).await.map_err(|_| lost_leadership())?;
        Ok(AgentReply(reply))
    }

    async fn call(
        &self,
        channel: &mpsc::Sender<Request<ReplySender>>,
        command: Command,
        action: Option<Box<v1::Action>>,
    ) -> Result<Reply<()>, Status> {
        let (reply_to, reply) = oneshot::channel();
        let round_trip = async {
            channel.send(Request { command, action, reply_to }).await.ok()?;
            reply.await.ok()
        };
        tokio::select! {
            biased;
            reply = round_trip => reply.ok_or_else(lost_leadership),
            () = self.ended() => Err(lost_leadership()),
        }
    }

    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }

    /// As it reads now.
    pub fn clock(&self) -> LeaderClock {
        let at_last_turn = *self.clock.borrow();
        at_last_turn.advanced_to(clocks::monotonic())
    }
}
