//! Answers the other controllers.

use std::sync::Arc;

use berth_proto::convert::{name, required};
use futures::StreamExt;
use futures::stream::BoxStream;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use tonic::{Request, Response, Status, Streaming};

use super::auth::caller::require_controller;
use super::service::{ReplyStream, Route, RpcResult, Service};
use crate::group::blocking;
use crate::raft::integrity::MessageKind;
use crate::schema::peer::peer_server::Peer;
use crate::schema::peer::upgrade_server::Upgrade;
use crate::schema::peer::{self, Checksum, Done, Header, Release};
use crate::sessions::runtime::serve_link;
use crate::storage::types::Snapshot;
use crate::storage::{codec, image};

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

impl Service {
    /// Checks a call that asks a member for a service. Raft's own calls have a header, and go through `accept_header`.
    fn accept<T>(&self, request: Request<T>, target: impl FnOnce(&T) -> u64) -> Result<T, Status> {
        require_controller(&request)?;
        self.check_target(target(request.get_ref())).map(|()| request.into_inner())
    }

    fn check_target(&self, target: u64) -> Result<(), Status> {
        let id = self.controller.id;
        if target == id { Ok(()) } else { Err(Status::unavailable(format!("this is controller {id}, not {target}"))) }
    }

    /// Checks one of Raft's calls. Returns its sender's id, and the message.
    fn accept_header<T>(
        &self,
        request: Request<T>,
        header: impl FnOnce(&T) -> Option<Header>,
    ) -> Result<(u64, T), Status> {
        require_controller(&request)?;
        let header = header(request.get_ref()).unwrap_or_default();
        self.controller.integrity.accept(&header, MessageKind::Call)?;
        Ok((header.sender, request.into_inner()))
    }

    /// The header of an answer. Make it after the work is done, so that it covers the sync that the answer vouches for.
    fn header(&self, target: u64) -> Option<Header> {
        Some(self.controller.integrity.header(target))
    }

    async fn append_entries(&self, request: peer::AppendRequest) -> Result<peer::AppendResponse, Status> {
        let header = request.header.unwrap_or_default();
        self.controller.integrity.accept(&header, MessageKind::Call)?;
        let request = AppendEntriesRequest {
            vote: required("vote", request.vote)?.into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(codec::decode_entry).collect::<Result<_, _>>()?,
            leader_commit: request.committed.map(Into::into),
        };
        let result = self.controller.raft.append_entries(request).await.map_err(stopped)?;
        Ok(peer::AppendResponse { result: codec::encode_append_result(result), header: self.header(header.sender) })
    }
}

#[tonic::async_trait]
impl Upgrade for Service {
    async fn meet(&self, request: Request<Release>) -> RpcResult<Release> {
        require_controller(&request)?;
        Ok(Response::new(crate::group::upgrade::release_of(self.controller.id)))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type AppendStream = BoxStream<'static, Result<peer::AppendResponse, Status>>;

    async fn append(&self, request: Request<Streaming<peer::AppendRequest>>) -> RpcResult<Self::AppendStream> {
        require_controller(&request)?;
        let (mut requests, service) = (request.into_inner(), Arc::new(self.clone()));
        let first = self.append_entries(required("request", requests.message().await?)?).await?;
        let later = requests.then(move |request| {
            let service = service.clone();
            async move { service.append_entries(request?).await }
        });
        Ok(Response::new(futures::stream::iter([Ok(first)]).chain(later).boxed()))
    }

    async fn vote(&self, request: Request<peer::VoteRequest>) -> RpcResult<peer::VoteResponse> {
        let (sender, peer::VoteRequest { vote, last, transfer_from, pre_vote, .. }) =
            self.accept_header(request, |request| request.header)?;
        let request = VoteRequest {
            vote: required("vote", vote)?.into(),
            last_log_id: last.map(Into::into),
            leadership_transfer_from: transfer_from.map(Into::into),
        };
        let raft = &self.controller.raft;
        let reply = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(stopped)?;
        // The pause is checked only now, since a pre-vote waits in Raft's queue behind the sync of a vote.
        let granted = reply.vote_granted && !(pre_vote && self.controller.election_pause.awaits_outcome(&reply.vote));
        let (vote, last) = (Some(reply.vote.into()), reply.last_log_id.map(Into::into));
        Ok(Response::new(peer::VoteResponse { vote, granted, last, header: self.header(sender) }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<peer::SnapshotChunk>>,
    ) -> RpcResult<peer::SnapshotResponse> {
        require_controller(&request)?;
        let mut chunks = request.into_inner();
        let first = required("chunk", chunks.message().await?)?;
        let header = first.header.unwrap_or_default();
        self.controller.integrity.accept(&header, MessageKind::Call)?;
        let (vote, meta) =
            (required("vote", first.vote)?.into(), codec::decode_position(required("position", first.position)?)?);
        let file = self.spool(chunks.map(|chunk| Ok(chunk?.data))).await?;
        let snapshot = Snapshot { meta, snapshot: Box::new(blocking(move || image::verify_file(file)).await?) };
        tracing::info!(
            "installing the leader's snapshot, up to entry {}",
            snapshot.meta.last_log_id.map_or(0, |id| id.index)
        );
        let reply = self.controller.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        self.sessions.with_relay(|relay, _| relay.wake_all());
        Ok(Response::new(peer::SnapshotResponse { vote: Some(reply.vote.into()), header: self.header(header.sender) }))
    }

    async fn take_over(&self, request: Request<peer::TakeOverRequest>) -> RpcResult<Done> {
        let (_, request) = self.accept_header(request, |request| request.header)?;
        let request = TransferLeaderRequest::new(
            required("from", request.from)?.into(),
            request.successor,
            request.last.map(Into::into),
        );
        self.controller.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(Done {}))
    }

    async fn probe_leader(&self, request: Request<peer::ProbeLeaderRequest>) -> RpcResult<peer::LeaderProbe> {
        let (_, request) = self.accept_header(request, |request| request.header)?;
        Ok(Response::new(self.controller.probe_leader(request.leader).await))
    }

    async fn read_index(&self, request: Request<Header>) -> RpcResult<Checksum> {
        self.accept_header(request, |header| Some(*header))?;
        self.controller.checksum_at(self.controller.read_index().await?).await.map(Response::new)
    }

    async fn compare(&self, request: Request<Header>) -> RpcResult<Checksum> {
        let (_, header) = self.accept_header(request, |header| Some(*header))?;
        let theirs = required("applied", header.applied)?;
        let own = self.controller.checksum_at(theirs.index).await?;
        self.controller.integrity.check_against(theirs);
        Ok(Response::new(own))
    }

    async fn identify(&self, request: Request<Header>) -> RpcResult<peer::Identity> {
        require_controller(&request)?;
        let (header, integrity) = (request.into_inner(), &self.controller.integrity);
        // Even a member that is refused gets an answer, since that is how it learns why.
        let _ = integrity.accept(&header, MessageKind::Call);
        integrity.reachability.note_call(header.sender);
        Ok(Response::new(self.controller.identity(header.sender)))
    }

    async fn rebuild(&self, request: Request<peer::RebuildRequest>) -> RpcResult<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.rebuild_own_folder(request.by_operator).await?;
        Ok(Response::new(Done {}))
    }

    type RelayStream = ReplyStream<peer::RelayReply>;

    async fn relay(&self, request: Request<Streaming<peer::RelayBatch>>) -> RpcResult<Self::RelayStream> {
        require_controller(&request)?;
        let mut batches = request.into_inner();
        let first = batches.message().await?.unwrap_or_default();
        self.check_target(first.target)?;
        let Route::Here(leadership) = self.route(true).await? else { return Err(self.controller.no_leader()) };
        let batches = tokio_stream::StreamExt::map_while(batches, Result::ok);
        Ok(Response::new(serve_link(self.controller.clone(), leadership, first.sender, batches)))
    }

    async fn request_output(&self, request: Request<peer::RequestOutputRequest>) -> RpcResult<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.ask_agent(name("node", &request.node)?, required("request", request.request)?, true).await?;
        Ok(Response::new(Done {}))
    }

    async fn record(&self, request: Request<peer::RecordRequest>) -> RpcResult<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.record_action_at_leader(required("action", request.action)?, true).await?;
        Ok(Response::new(Done {}))
    }

    async fn note_holder(&self, request: Request<peer::NoteHolderRequest>) -> RpcResult<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.note_holder_at_leader(required("holder", request.holder)?, true).await?;
        Ok(Response::new(Done {}))
    }
}
