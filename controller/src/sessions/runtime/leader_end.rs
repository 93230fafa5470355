//! Serves one link at the leader: batches become commands, and their results become notices.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_planner::SchedulerError;
use futures::{Stream, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::Status;

use crate::group::{Controller, blocking};
use crate::leader::core::{AgentCommand, LinkId, SessionId};
use crate::leader::runtime::{AgentReply, Leadership, LinkEvent, rejection_status};
use crate::schema::peer::SessionNews;
use crate::sessions::core::{
    LINK_QUIET_AFTER, LINK_TIMEOUT, Notice, Receipt, RelayBatch, RelayReply, SessionError, SessionNotice, add_records,
    needs_records, parse_news, status,
};

/// Of each kind. A notice has a few KiB at most, so this bounds a reply's size.
const MAX_NOTICES_PER_REPLY: usize = 512;

type Replies = mpsc::Sender<Result<RelayReply, Status>>;
/// News that is with the scheduler, or was refused before it got there.
type Pending = (Receipt, Result<AgentReply, SessionError>);

pub(super) fn applied_index(controller: &Controller) -> u64 {
    controller.replica.digests().borrow().latest().map_or(0, |latest| latest.index)
}

/// Takes in the batches of `member`, which may be this controller, until they or the leadership end.
pub fn serve_link(
    controller: Arc<Controller>,
    leadership: Arc<Leadership>,
    member: u64,
    batches: impl Stream<Item = RelayBatch> + Send + Unpin + 'static,
) -> ReceiverStream<Result<RelayReply, Status>> {
    let (replies, stream) = mpsc::channel(4);
    let (id, events) = leadership.sessions.add_link(member);
    let link = Link { id, controller, leadership };
    tokio::spawn(async move {
        let ((pending, answers), (last_sent, to_answer)) = (mpsc::unbounded_channel(), watch::channel(0));
        let ending = tokio::select! {
            Err(status) = link.read(batches, pending, last_sent) => status,
            Err(status) = link.write(&replies, events, answers, to_answer) => status,
            () = link.leadership.ended() => Status::unavailable("this controller no longer leads"),
        };
        let _ = replies.try_send(Err(ending));
        drop(replies);
        link.leadership.sessions.remove_link(id);
        let _ = link.leadership.send_for_agent(AgentCommand::LinkClosed(id)).await;
    });
    stream.into()
}

struct Link {
    id: LinkId,
    controller: Arc<Controller>,
    leadership: Arc<Leadership>,
}

impl Link {
    async fn read(
        &self,
        mut batches: impl Stream<Item = RelayBatch> + Unpin,
        pending: mpsc::UnboundedSender<Pending>,
        last_sent: watch::Sender<i64>,
    ) -> Result<Infallible, Status> {
        let [quiet_after, give_up_after] =
            [LINK_QUIET_AFTER, LINK_TIMEOUT].map(|span| Duration::from_millis(span.millis()));
        loop {
            let mut batch = timeout(quiet_after, batches.next()).await;
            if batch.is_err() {
                self.leadership.send_for_agent(AgentCommand::LinkQuiet(self.id)).await?;
                batch = timeout(give_up_after - quiet_after, batches.next()).await;
            }
            let mut batch = batch.ok().flatten().ok_or_else(|| Status::unavailable("the batches have stopped"))?;
            if self.controller.address_of(self.id.member).is_none() {
                return Err(Status::unavailable(format!("controller {} is no member", self.id.member)));
            }
            last_sent.send_replace(batch.sent_ms);
            for (number, node) in self.leadership.sessions.record(self.id, &mut batch) {
                let session = SessionId { link: self.id, number };
                self.leadership.send_for_agent(AgentCommand::Close { session, node }).await?;
            }
            for (receipt, command) in self.parse(batch.news).await? {
                let reply = match command {
                    Ok(command) => Ok(self.leadership.send_for_agent(command).await?),
                    Err(refusal) => Err(refusal),
                };
                let _ = pending.send((receipt, reply));
            }
        }
    }

    /// This is done off the async workers, since after an election it is a whole fleet's news.
    async fn parse(
        &self,
        news: Vec<SessionNews>,
    ) -> Result<Vec<(Receipt, Result<AgentCommand, SessionError>)>, Status> {
        if news.is_empty() {
            return Ok(Vec::new());
        }
        let (link, epoch, replica) = (self.id, self.leadership.clock().epoch, self.controller.replica.clone());
        let parse = move |news| {
            let (receipt, mut command) = parse_news(link, news, epoch);
            if let Some(command) = command.as_mut().ok().filter(|command| needs_records(command)) {
                replica.read(|committed, tables| add_records(command, &committed.state, tables))?;
            }
            Ok((receipt, command))
        };
        blocking(move || news.into_iter().map(parse).collect()).await
    }

    async fn write(
        &self,
        replies: &Replies,
        events: mpsc::Receiver<(u64, LinkEvent)>,
        pending: mpsc::UnboundedReceiver<Pending>,
        mut to_answer: watch::Receiver<i64>,
    ) -> Result<Infallible, Status> {
        let events = ReceiverStream::new(events).map(|(session, event)| self.notice(session, event));
        let answers = UnboundedReceiverStream::new(pending).then(|pending| self.answer(pending));
        let mut events = events.ready_chunks(MAX_NOTICES_PER_REPLY);
        let mut answers = std::pin::pin!(answers.ready_chunks(MAX_NOTICES_PER_REPLY));
        loop {
            let closed = || Status::unavailable("the link is closed");
            let room = replies.reserve().await.map_err(|_| closed())?;
            // A session that was asked to move must hear that before its later news is refused.
            let reply = tokio::select! {
                biased;
                Ok(()) = to_answer.changed() => {
                    let (sent_ms, index) = (*to_answer.borrow_and_update(), applied_index(&self.controller));
                    let Leadership { sessions, inherited_nodes, .. } = &*self.leadership;
                    let status = status(sent_ms, index, self.leadership.clock(), sessions.count(), *inherited_nodes);
                    RelayReply { status: Some(status), notices: Vec::new() }
                }
                notices = events.next() => RelayReply { status: None, notices: notices.ok_or_else(closed)? },
                Some(notices) = answers.next() => {
                    RelayReply { status: None, notices: notices.into_iter().collect::<Result<_, _>>()? }
                }
            };
            room.send(Ok(reply));
        }
    }

    fn notice(&self, session: u64, event: LinkEvent) -> SessionNotice {
        let notice = match event {
            LinkEvent::Lapsed => SessionError::Lapsed.into(),
            LinkEvent::Move(member) => {
                self.controller.address_of(member).map_or(SessionError::Lapsed, |to| SessionError::Move { to }).into()
            }
            LinkEvent::OutputRequest(request) => Notice::OutputRequest(*request),
        };
        SessionNotice { session, notice: Some(notice) }
    }

    /// It fails if the leadership has ended. The next leader then decides on the news.
    async fn answer(&self, (receipt, reply): Pending) -> Result<SessionNotice, Status> {
        let result = match reply {
            Ok(reply) => reply.result().await?.map_err(|refusal| match refusal {
                SchedulerError::UnknownNode(_) => SessionError::Lapsed,
                refusal => rejection_status(refusal).into(),
            }),
            Err(refusal) => Err(refusal),
        };
        Ok(receipt.answer(result, applied_index(&self.controller)))
    }
}
