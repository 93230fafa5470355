//! The start of an upgrade. A controller whose folder an older release wrote waits until a majority has its release,
//! and their leader then raises the cluster's version.
//!
//! Members of different releases exchange no entries, so to Raft the wait is a partition. The folder stays untouched
//! meanwhile, and the older release can take it back.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_client::Role;
use berth_client::trust::LeafCertificate;
use berth_proto::refusal::Reason;
use futures::future::{join_all, ready};
use futures::{FutureExt, StreamExt};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::controller::Controller;
use crate::raft::{Lane, Peers};
use crate::schema::peer::Release;
use crate::schema::peer::upgrade_client::UpgradeClient;
use crate::schema::peer::upgrade_server::{Upgrade, UpgradeServer};
use crate::state::registry::CLUSTER_VERSION;
use crate::storage::types::{Membership, Proposal};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// A member that was met longer ago may have gone back to the older release.
const MEETING_TTL: Duration = Duration::from_millis(1500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MEET_PATH: &str = "/berth.raft.Upgrade/Meet";
const WAITING_MESSAGE: &str = "this controller has been upgraded, and waits until a majority of its group has been too";

pub fn release_of(member: u64) -> Release {
    Release { member, cluster_version: CLUSTER_VERSION }
}

#[derive(Clone)]
struct UpgradeWaiter {
    own: Release,
    /// When each member was last known to run this release.
    met: Arc<Mutex<BTreeMap<u64, Instant>>>,
}

impl UpgradeWaiter {
    fn note(&self, release: Release) {
        if release.cluster_version == self.own.cluster_version {
            self.met.lock().expect("no panic under this lock").insert(release.member, Instant::now());
        }
    }

    fn has_majority(&self, membership: &Membership) -> bool {
        let met = self.met.lock().expect("no panic under this lock");
        let is_ready = |id: &&u64| **id == self.own.member || met.get(id).is_some_and(|at| at.elapsed() < MEETING_TTL);
        membership.get_joint_config().iter().all(|voters| voters.iter().filter(is_ready).count() * 2 > voters.len())
    }

    async fn keep_calling(&self, peers: &Peers, address: &str) {
        loop {
            if let Ok(channel) = peers.channel(address, Lane::Control)
                && let Ok(Ok(answer)) = timeout(CALL_TIMEOUT, UpgradeClient::new(channel).meet(self.own)).await
            {
                self.note(answer.into_inner());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

#[tonic::async_trait]
impl Upgrade for UpgradeWaiter {
    async fn meet(&self, request: Request<Release>) -> Result<Response<Release>, Status> {
        let leaf = request.peer_certs().and_then(|chain| LeafCertificate::from_der(chain.first()?).ok());
        if leaf.is_none_or(|leaf| leaf.holder.role != Role::Controller) {
            return Err(Reason::NotAllowed.status("this call needs a controller's certificate"));
        }
        self.note(request.into_inner());
        Ok(Response::new(self.own))
    }
}

/// Every other call is told to try another controller.
impl Service<http::Request<Body>> for UpgradeWaiter {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = futures::future::BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        match request.uri().path() {
            MEET_PATH => UpgradeServer::new(self.clone()).call(request),
            _ => ready(Ok(Status::unavailable(WAITING_MESSAGE).into_http())).boxed(),
        }
    }
}

pub async fn await_majority(member: u64, membership: &Membership, peers: &Peers, listener: &TcpListener) {
    let waiting = UpgradeWaiter { own: release_of(member), met: Arc::default() };
    if waiting.has_majority(membership) {
        return;
    }
    tracing::warn!(
        "{WAITING_MESSAGE}. Until then its data folder is untouched, and the older release can still use it"
    );

    let (arrivals, connections) = mpsc::unbounded_channel();
    // Dropping the sender closes every connection, so that callers dial the real server.
    let (_serving, stopped) = oneshot::channel::<()>();
    let connections = UnboundedReceiverStream::new(connections).map(Ok::<_, Infallible>);
    tokio::spawn(Server::builder().serve_with_incoming_shutdown(waiting.clone(), connections, stopped.map(drop)));
    let accept = async {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            let (handshake, arrivals) = (peers.credentials().current().acceptor.accept(stream), arrivals.clone());
            tokio::spawn(async move { arrivals.send(timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?).ok() });
        }
    };
    let others = membership.nodes().filter(|&(&id, _)| id != member);
    let call = join_all(others.map(|(_, node)| waiting.keep_calling(peers, &node.addr)));
    let wait = async {
        while !waiting.has_majority(membership) {
            sleep(POLL_INTERVAL / 10).await;
        }
    };
    tokio::select! {
        () = wait => tracing::info!("a majority has this release, so the data folder moves to its format"),
        _ = futures::future::join(accept, call) => {}
    }
}

impl Controller {
    /// Only members of this release can have elected this leader, so a majority follows its version.
    pub async fn raise_version(&self) -> Result<(), Status> {
        if let Some(proposal) = self.read(|committed, _| Ok(committed.state.upgrade_proposal())).await? {
            let written = self.raft.client_write(Proposal(proposal.into())).await;
            written.ok().filter(|written| written.data.is_none()).ok_or_else(|| self.no_leader())?;
            tracing::info!("the cluster is now at version {CLUSTER_VERSION}");
        }
        Ok(())
    }
}
