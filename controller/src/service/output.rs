//! Joins a client that wants a job's output to the agent that has it. Nothing is stored on the way.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_ledger::{AllocationId, NodeName};
use berth_proto::convert::optional_name;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tonic::{Status, Streaming};

use super::caller::Caller;
use super::routing::Route;
use super::{Replies, Service};
use crate::exchange::attempt_id;
use crate::raft::Lane;
use crate::schema::peer::RequestOutputRequest;

/// How long an agent has to dial in.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);

type Pipe = mpsc::Sender<Result<v1::Output, Status>>;

struct Reader {
    node: NodeName,
    /// Dropped when the agent has come.
    arrived: oneshot::Sender<()>,
    pipe: Pipe,
}

/// Clients waiting at this controller, by ticket.
#[derive(Default)]
pub(super) struct Readers(Mutex<HashMap<String, Reader>>);

impl Readers {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, Reader>> {
        self.0.lock().expect("no panic under this lock")
    }
}

fn unreachable(node: &NodeName) -> Status {
    Reason::NodeUnreachable.because(format!("the output is on node {node}, whose agent is not connected"))
}

impl Service {
    pub(super) async fn start_logs(
        &self,
        caller: Caller,
        request: v1::LogsRequest,
    ) -> Result<Replies<v1::Output>, Status> {
        self.controller.catch_up().await?;
        let allocation = self.find(AllocationId(request.id)).await?;
        let (id, owner) = (allocation.id, &allocation.submission.user);
        if !caller.is_operator && caller.user != *owner {
            return Err(Reason::NotAllowed.because(format!("allocation {id} belongs to {owner}")));
        }
        let no_output =
            |cause: String| Reason::WrongState.because(format!("allocation {id} has no such output: {cause}"));
        let run =
            allocation.run().ok_or_else(|| no_output(format!("it is {}, and has not started", allocation.state())))?;
        let node = optional_name("node", &request.node)?.unwrap_or_else(|| run.placement.shares[0].node.clone());
        let runs_there = match (request.step, allocation.main_step()) {
            (0, None) => return Err(no_output("it is a reservation, with no command of its own".to_owned())),
            (0, Some(main)) => main.tasks.iter().any(|(name, _)| *name == node),
            (step, _) => step <= run.last_step && run.placement.share_index(&node).is_some(),
        };
        if !runs_there {
            return Err(no_output(format!("it has no step {} on node {node}", request.step)));
        }

        let ticket = uuid::Uuid::new_v4().to_string();
        let ((pipe, stream), (arrived, arrival)) = (mpsc::channel(4), oneshot::channel());
        self.readers.waiting().insert(ticket.clone(), Reader { node: node.clone(), arrived, pipe });
        let (readers, waiting) = (self.readers.clone(), ticket.clone());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(AGENT_PATIENCE, arrival).await;
            if let Some(reader) = readers.waiting().remove(&waiting) {
                let _ = reader.pipe.try_send(Err(unreachable(&reader.node)));
            }
        });
        let v1::LogsRequest { step, offset, follow, error_file, .. } = request;
        let controller = self.controller.address_of(self.controller.id).ok_or_else(|| self.controller.no_leader())?;
        let attempt = Some(attempt_id(&allocation, run));
        self.ask_agent(
            node,
            v1::OutputRequest { ticket, controller, attempt, step, offset, follow, error_file },
            false,
        )
        .await?;
        Ok(stream.into())
    }

    /// Only the leader has a session with the agent.
    pub(super) async fn ask_agent(
        &self,
        node: NodeName,
        request: v1::OutputRequest,
        forwarded: bool,
    ) -> Result<(), Status> {
        match self.route(forwarded).await? {
            Route::Here(leadership) => {
                let session = leadership.sessions.get(&node).ok_or_else(|| unreachable(&node))?;
                session.output_requests.try_send(request).map_err(|_| unreachable(&node))
            }
            Route::There(leader) => {
                let request =
                    RequestOutputRequest { target: leader.id, node: node.to_string(), request: Some(request) };
                let mut peer = self.controller.peers.client(&leader.address, Lane::Forwarding)?;
                self.controller.unless_deposed(&leader, peer.request_output(request)).await.map(drop)
            }
        }
    }

    pub(super) async fn relay_output(
        &self,
        node: NodeName,
        mut pieces: Streaming<v1::OutputPiece>,
    ) -> Result<(), Status> {
        let ticket = pieces.message().await?.unwrap_or_default().ticket;
        let reader = {
            let mut waiting = self.readers.waiting();
            waiting.get(&ticket).is_some_and(|reader| reader.node == node).then(|| waiting.remove(&ticket)).flatten()
        };
        let Reader { arrived, pipe, .. } =
            reader.ok_or_else(|| Reason::NotFound.because("no reader waits for this output"))?;
        drop(arrived);
        loop {
            let piece = tokio::select! {
                piece = pieces.message() => piece,
                () = pipe.closed() => return Ok(()),
            };
            let output = piece.ok().flatten().and_then(|piece| piece.output).ok_or_else(|| unreachable(&node));
            let is_last =
                output.as_ref().map_or(true, |output| matches!(output.content, Some(v1::output::Content::End(_))));
            if pipe.send(output).await.is_err() || is_last {
                return Ok(());
            }
        }
    }
}
