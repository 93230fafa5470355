//! openraft's outgoing calls, over gRPC. `api::peer` answers them.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{BasicNode, OptionalSend, RaftNetworkFactory, RaftNetworkV2};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::append_stream::AppendStream;
use super::check_quorum::CheckQuorum;
use super::integrity::{Integrity, MessageKind};
use super::peers::{Lane, Peers};
use crate::schema::peer;
use crate::schema::peer::peer_client::PeerClient;
use crate::storage::types::{Snapshot, SnapshotBytes, Types, Vote};
use crate::storage::{codec, image};

/// openraft sets no timeout on replication. This one is far above the heartbeat's, since an append may be large.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Network {
    pub peers: Arc<Peers>,
    pub integrity: Arc<Integrity>,
    pub check_quorum: CheckQuorum,
}

impl Network {
    fn link(&self, target: u64, node: &BasicNode, lane: Lane) -> PeerLink {
        PeerLink { network: self.clone(), target, address: node.addr.clone(), lane, appends: None }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerLink;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> PeerLink {
        self.link(target, node, Lane::Replication)
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &BasicNode) -> PeerLink {
        self.link(target, node, Lane::Control)
    }
}

pub struct PeerLink {
    network: Network,
    target: u64,
    address: String,
    /// The lane for appends and snapshots. Votes always go by the control lane, which is kept open.
    lane: Lane,
    appends: Option<AppendStream>,
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(berth_client::describe_status(&status))
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Unreachable<Types>> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|elapsed| Unreachable::new(&elapsed))?.map_err(unreachable)
}

impl PeerLink {
    fn header(&self) -> Option<peer::Header> {
        Some(self.network.integrity.header(self.target))
    }

    /// An answer counts only if neither side turns out to be unfit.
    fn accept(&self, header: Option<peer::Header>) -> Result<(), Unreachable<Types>> {
        self.network.integrity.accept(&header.unwrap_or_default(), MessageKind::Answer).map_err(unreachable)
    }

    fn client(&self, lane: Lane) -> Result<PeerClient<Channel>, Unreachable<Types>> {
        let Network { peers, integrity, .. } = &self.network;
        integrity.check_not_withdrawn().map_err(unreachable)?;
        peers.client(&peers.locate(self.target, &self.address), lane).map_err(unreachable)
    }

    async fn call<T, F>(&self, lane: Lane, call: impl FnOnce(PeerClient<Channel>) -> F) -> Result<T, Unreachable<Types>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        Ok(in_time(call(self.client(lane)?)).await?.into_inner())
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Some(request.vote.into()), request.last_log_id.map(Into::into));
        let transfer_from = request.leadership_transfer_from.map(Into::into);
        let request = peer::VoteRequest { header: self.header(), vote, last, transfer_from, pre_vote };
        let reply = self.call(Lane::Control, |mut peer| async move { peer.vote(request).await }).await?;
        self.accept(reply.header)?;
        Ok(VoteResponse::new(Vote::from(reply.vote.unwrap_or_default()), reply.last.map(Into::into), reply.granted))
    }
}

impl RaftNetworkV2<Types> for PeerLink {
    type SnapshotData = SnapshotBytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        if self.network.check_quorum.is_paused() {
            return Err(Unreachable::from_string("this leader keeps quiet, so that another can be elected").into());
        }
        let request = peer::AppendRequest {
            header: self.header(),
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(codec::encode_entry).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        self.network.integrity.check_not_withdrawn().map_err(unreachable)?;
        let open = self.appends.take().and_then(|mut stream| stream.is_open().then_some(stream));
        let (stream, reply) = match open {
            Some(stream) => in_time(stream.exchange(request)).await?,
            None => in_time(AppendStream::open(self.client(self.lane)?, request)).await?,
        };
        self.accept(reply.header)?;
        self.appends = Some(stream);
        Ok(codec::decode_append_result(reply.result))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    /// It has no deadline, since a snapshot may be of any size. The connection's pings find a dead peer.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let position = Some(codec::encode_position(&snapshot.meta));
        let first = peer::SnapshotChunk { header: self.header(), vote: Some(vote.into()), position, data: Vec::new() };
        let rest = image::chunks(snapshot.snapshot).map(|data| peer::SnapshotChunk { data, ..Default::default() });
        let mut peer = self.client(self.lane)?;
        tokio::select! {
            biased;
            // The target would take on this replica's digest, which would then count twice in a comparison.
            () = self.network.integrity.await_doubt() => Err(Unreachable::from_string("this leader's ledger is in doubt").into()),
            reply = peer.install_snapshot(futures::stream::iter([first]).chain(rest)) => {
                let reply = reply.map_err(unreachable)?.into_inner();
                self.accept(reply.header)?;
                Ok(SnapshotResponse::new(reply.vote.unwrap_or_default().into()))
            }
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, last) = (Some((*request.from_leader()).into()), request.last_log_id().copied().map(Into::into));
        let request = peer::TakeOverRequest { header: self.header(), from, successor: *request.to_node_id(), last };
        self.call(Lane::Control, |mut peer| async move { peer.take_over(request).await }).await?;
        Ok(Ok(()))
    }
}
