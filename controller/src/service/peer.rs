//! Answers the other controllers.

use berth_proto::convert::{name, required};
use futures::StreamExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use tonic::{Request, Response, Status, Streaming};

use super::backup::verified;
use super::caller::require_controller;
use super::{Answer, Service};
use crate::controller::blocking;
use crate::raft::{Snapshot, codec};
use crate::schema::peer::peer_server::Peer;
use crate::schema::peer::{self, Done};
use crate::schema::store;

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

impl Service {
    /// A wiped controller has forgotten its votes and entries, so it must never answer for its former self.
    fn check_target(&self, target: u64) -> Result<(), Status> {
        let id = self.controller.id;
        if target == id { Ok(()) } else { Err(Status::unavailable(format!("this is controller {id}, not {target}"))) }
    }

    fn accept<T>(&self, request: Request<T>, target: impl FnOnce(&T) -> u64) -> Result<T, Status> {
        require_controller(&request)?;
        self.check_target(target(request.get_ref()))?;
        Ok(request.into_inner())
    }
}

#[tonic::async_trait]
impl Peer for Service {
    async fn append(&self, request: Request<peer::AppendRequest>) -> Answer<peer::AppendResponse> {
        let request = self.accept(request, |request| request.target)?;
        let request = AppendEntriesRequest {
            vote: required("vote", request.vote)?.into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(codec::decode_entry).collect::<Result<_, _>>()?,
            leader_commit: request.committed.map(Into::into),
        };
        let result = self.controller.raft.append_entries(request).await.map_err(stopped)?;
        Ok(Response::new(peer::AppendResponse { result: codec::encode_append_result(result) }))
    }

    async fn vote(&self, request: Request<peer::VoteRequest>) -> Answer<peer::VoteResponse> {
        let peer::VoteRequest { vote, last, transfer_from, pre_vote, .. } =
            self.accept(request, |request| request.target)?;
        let request = VoteRequest {
            vote: required("vote", vote)?.into(),
            last_log_id: last.map(Into::into),
            leadership_transfer_from: transfer_from.map(Into::into),
        };
        let raft = &self.controller.raft;
        let reply = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await }.map_err(stopped)?;
        let (vote, last) = (Some(reply.vote.into()), reply.last_log_id.map(Into::into));
        Ok(Response::new(peer::VoteResponse { vote, granted: reply.vote_granted, last }))
    }

    async fn install_snapshot(&self, request: Request<Streaming<peer::SnapshotChunk>>) -> Answer<store::Vote> {
        require_controller(&request)?;
        let mut chunks = request.into_inner();
        let first = required("chunk", chunks.message().await?)?;
        self.check_target(first.target)?;
        let (vote, meta) =
            (required("vote", first.vote)?.into(), codec::decode_position(required("position", first.position)?)?);
        let file = self.spool(chunks.map(|chunk| Ok(chunk?.data))).await?;
        let snapshot = Snapshot { meta, snapshot: Box::new(blocking(move || verified(file)).await?) };
        tracing::info!(
            "installing the leader's snapshot, up to entry {}",
            snapshot.meta.last_log_id.map_or(0, |id| id.index)
        );
        let reply = self.controller.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(reply.vote.into()))
    }

    async fn take_over(&self, request: Request<peer::TakeOverRequest>) -> Answer<Done> {
        let request = self.accept(request, |request| request.target)?;
        let request = TransferLeaderRequest::new(
            required("from", request.from)?.into(),
            request.successor,
            request.last.map(Into::into),
        );
        self.controller.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(Done {}))
    }

    async fn read_index(&self, request: Request<peer::Target>) -> Answer<peer::ReadIndexResponse> {
        self.accept(request, |target| target.id)?;
        Ok(Response::new(peer::ReadIndexResponse { index: self.controller.read_index().await? }))
    }

    async fn identify(&self, request: Request<peer::IdentifyRequest>) -> Answer<peer::Identity> {
        require_controller(&request)?;
        Ok(Response::new(self.controller.identity()))
    }

    async fn request_output(&self, request: Request<peer::RequestOutputRequest>) -> Answer<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.ask_agent(name("node", &request.node)?, required("request", request.request)?, true).await?;
        Ok(Response::new(Done {}))
    }

    async fn record(&self, request: Request<peer::RecordRequest>) -> Answer<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.record_at_leader(required("action", request.action)?, true).await?;
        Ok(Response::new(Done {}))
    }

    async fn note_holder(&self, request: Request<peer::NoteHolderRequest>) -> Answer<Done> {
        let request = self.accept(request, |request| request.target)?;
        self.note_holder_at_leader(required("holder", request.holder)?, true).await?;
        Ok(Response::new(Done {}))
    }
}
