//! Joins a client that wants a step's output, or has input for it, to the agent of its node. Nothing is stored on the
//! way.

use std::time::Duration;

use berth_ledger::{AllocationId, NodeName};
use berth_proto::convert::{InvalidMessage, optional_name, required};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tonic::{Status, Streaming};

use crate::api::auth::caller::Caller;
use crate::api::service::{ClientCall, ReplyStream, Route, Service};
use crate::raft::Lane;
use crate::schema::peer::RequestOutputRequest;
use crate::sessions::core::attempt_id;

/// How long an agent has to dial in.
const AGENT_DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_INPUT_BYTES: usize = 64 << 10;

fn unreachable(node: &NodeName) -> Status {
    Reason::NodeUnreachable.status(format!("the output is on node {node}, whose agent is not connected"))
}

impl Service {
    pub async fn start_logs(
        &self,
        caller: Caller,
        request: v1::LogsRequest,
    ) -> Result<ReplyStream<v1::Output>, Status> {
        let (pipe, stream) = mpsc::channel(1);
        self.request_relay(caller, request, ClientCall::Logs(pipe)).await.map(|()| stream.into())
    }

    pub async fn start_input(
        &self,
        caller: Caller,
        mut inputs: Streaming<v1::Input>,
    ) -> Result<ReplyStream<v1::InputReceipt>, Status> {
        let v1::input::Target { id, step, node } =
            required("target", inputs.message().await?.and_then(|first| first.target))?;
        let (request, (pipe, stream)) = (v1::LogsRequest { id, step, node, ..Default::default() }, mpsc::channel(4));
        self.request_relay(caller, request, ClientCall::Input(Box::new(inputs), pipe)).await.map(|()| stream.into())
    }

    async fn request_relay(&self, caller: Caller, request: v1::LogsRequest, call: ClientCall) -> Result<(), Status> {
        self.controller.catch_up().await?;
        let allocation = self.find(AllocationId(request.id)).await?;
        let (id, owner) = (allocation.id, &allocation.submission.user);
        // Not even an operator reads another's output, or types for them.
        if caller.user != *owner {
            return Err(Reason::NotAllowed.status(format!("allocation {id} belongs to {owner}")));
        }
        let no_output =
            |cause: String| Reason::WrongState.status(format!("allocation {id} has no such output: {cause}"));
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
        let input = matches!(call, ClientCall::Input(..));
        let permits = self.allowances.of(owner.as_str()).relay_permits().await?;
        self.await_agent(ticket.clone(), node.clone(), call, permits);
        let v1::LogsRequest { step, offset, follow, error_file, .. } = request;
        let controller = self.controller.address_of(self.controller.id).ok_or_else(|| self.controller.no_leader())?;
        let number = allocation.attempt_of_step(&node, step);
        let attempt = Some(v1::AttemptId { number, ..attempt_id(&allocation, run, &node) });
        let user = owner.to_string();
        let request = v1::OutputRequest { ticket, controller, attempt, step, offset, follow, error_file, input, user };
        self.ask_agent(node, request, false).await
    }

    /// Keeps the client's call until the agent takes it, and fails the call if no agent comes in time. The agent dials
    /// in even if the client has left by then, so the permits do not go with the client.
    fn await_agent(
        &self,
        ticket: String,
        node: NodeName,
        call: ClientCall,
        (open, awaited): (OwnedSemaphorePermit, OwnedSemaphorePermit),
    ) {
        let relays = self.pending_relays.clone();
        let taken = relays.insert(ticket.clone(), node.clone(), call, open);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(AGENT_DIAL_TIMEOUT, taken).await;
            drop(awaited);
            if let Some((call, _)) = relays.take(&ticket, &node) {
                call.fail(unreachable(&node));
            }
        });
    }

    /// Only the leader knows which controller holds the agent's session.
    pub async fn ask_agent(&self, node: NodeName, request: v1::OutputRequest, forwarded: bool) -> Result<(), Status> {
        match self.route(forwarded).await? {
            Route::Here(leadership) => {
                leadership.sessions.request_output(&node, request).then_some(()).ok_or_else(|| unreachable(&node))
            }
            Route::There(leader) => {
                let request =
                    RequestOutputRequest { target: leader.id, node: node.to_string(), request: Some(request) };
                let mut peer = self.controller.peers.client(&leader.address, Lane::Forwarding)?;
                self.controller.unless_deposed(&leader, peer.request_output(request)).await.map(drop)
            }
        }
    }

    pub async fn relay_output(&self, node: NodeName, mut pieces: Streaming<v1::OutputPiece>) -> Result<(), Status> {
        let ticket = pieces.message().await?.unwrap_or_default().ticket;
        let Some((ClientCall::Logs(pipe), _permit)) = self.pending_relays.take(&ticket, &node) else {
            return Err(Reason::NotFound.status("no reader waits for this output"));
        };
        // It reads a piece only when there is room for it.
        while let Ok(room) = pipe.reserve().await {
            let piece = tokio::select! {
                piece = pieces.message() => piece,
                () = pipe.closed() => return Ok(()),
            };
            let output = piece.ok().flatten().and_then(|piece| piece.output).ok_or_else(|| unreachable(&node));
            let is_last =
                output.as_ref().map_or(true, |output| matches!(output.content, Some(v1::output::Content::End(_))));
            room.send(output);
            if is_last {
                break;
            }
        }
        Ok(())
    }

    pub async fn relay_input(
        &self,
        node: NodeName,
        mut pieces: Streaming<v1::InputPiece>,
    ) -> Result<ReplyStream<v1::Input>, Status> {
        let ticket = pieces.message().await?.unwrap_or_default().ticket;
        let Some((ClientCall::Input(mut inputs, receipts), permit)) = self.pending_relays.take(&ticket, &node) else {
            return Err(Reason::NotFound.status("no writer waits with this input"));
        };
        let (to_agent, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            let _permit = permit;
            let forward = async {
                while let Ok(Some(input)) = inputs.message().await {
                    if matches!(&input.content, Some(v1::input::Content::Data(data)) if data.len() > MAX_INPUT_BYTES) {
                        return Some(
                            InvalidMessage::field("data", format!("the limit is {MAX_INPUT_BYTES} bytes")).into(),
                        );
                    }
                    let _ = to_agent.send(Ok(input)).await;
                }
                // A client that has sent all of its input still waits for its receipts.
                std::future::pending().await
            };
            let back = async {
                while let Some(receipt) = pieces.message().await.ok().flatten().and_then(|piece| piece.receipt) {
                    receipts.send(Ok(receipt)).await.ok().filter(|()| !receipt.ended)?;
                }
                Some(unreachable(&node))
            };
            let failure: Option<Status> = tokio::select! {
                failure = forward => failure,
                failure = back => failure,
                () = receipts.closed() => None,
            };
            if let Some(status) = failure {
                let _ = receipts.send(Err(status)).await;
            }
        });
        Ok(stream.into())
    }
}
