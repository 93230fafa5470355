//! `berth.v1.Agents`: each agent's session with this controller, and its streams of output and input.

use berth_proto::v1;
use berth_proto::v1::agents_server::Agents;
use tonic::{Request, Response, Streaming};

use super::auth::caller;
use super::service::{ReplyStream, RpcResult, Service};
use crate::sessions::runtime::spawn_session;

#[tonic::async_trait]
impl Agents for Service {
    type SessionStream = ReplyStream<v1::Reply>;

    async fn session(&self, request: Request<Streaming<v1::Heartbeat>>) -> RpcResult<Self::SessionStream> {
        let peer_address = caller::connection(&request).from.ip().to_canonical().to_string();
        let (node, heartbeats) = (caller::agent(&request)?, request.into_inner());
        // This waits out an election, and says why if there is no leader to relay to.
        self.route(false).await?;
        self.sessions.await_touch().await;
        let replies = spawn_session(self.controller.clone(), self.sessions.clone(), node, peer_address, heartbeats)?;
        Ok(Response::new(replies.into()))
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
