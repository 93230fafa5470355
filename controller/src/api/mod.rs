//! The gRPC services. Each checks who is calling, and sends what only the leader can answer to the leader.

mod agents;
pub mod allocations;
pub mod auth;
pub mod cluster;
mod fleet;
mod health;
mod listener;
mod peer;
pub mod service;
mod trust;

use std::sync::Arc;

pub use allocations::list::describe;
use berth_proto::v1::agents_server::AgentsServer;
use berth_proto::v1::allocations_server::AllocationsServer;
use berth_proto::v1::cluster_server::ClusterServer;
use berth_proto::v1::fleet_server::FleetServer;
use berth_proto::v1::trust_server::TrustServer;
use berth_proto::{DESCRIPTORS, MAX_REPLY_BYTES};
pub use fleet::describe_node;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::{JoinError, JoinSet};
use tonic::Status;
use tonic::service::Routes;

use crate::group::controller::Controller;
use crate::schema::peer::peer_server::PeerServer;
use crate::schema::peer::upgrade_server::UpgradeServer;
use auth::allowances::{Allowances, Limits};

/// Small, since `Join` is open to anyone.
const MAX_TRUST_REQUEST_BYTES: usize = 256 << 10;

pub type RpcResult<T> = Result<tonic::Response<T>, Status>;
pub type ReplyStream<T> = tokio_stream::wrappers::ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
pub struct Service {
    controller: Arc<Controller>,
    allowances: Arc<Allowances>,
    pending_relays: Arc<allocations::output::PendingRelays>,
    subscriptions: Arc<service::subscriptions::Subscriptions>,
    /// Held through `init`, `restore` and each change of membership.
    membership_lock: Arc<Mutex<()>>,
    /// Held from reading an ended job's record until it is queued again, so that the record is its last.
    requeue_lock: Arc<Mutex<()>>,
}

/// Returns only if it fails.
pub async fn serve(
    controller: Arc<Controller>,
    listener: TcpListener,
    limits: Limits,
    people_threads: Handle,
) -> listener::ServeError {
    let (health, health_service) = tonic_health::server::health_reporter();
    let service = Service {
        controller: controller.clone(),
        allowances: Arc::new(Allowances::new(limits)),
        pending_relays: Arc::default(),
        subscriptions: Arc::default(),
        membership_lock: Arc::default(),
        requeue_lock: Arc::default(),
    };
    let (mut feeder, fed) = (JoinSet::new(), service.clone());
    feeder.spawn_on(async move { fed.subscriptions.keep_feeding(&fed.controller.replica).await }, &people_threads);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = async {
        let most = limits.request_bytes();
        let routes = Routes::new(AllocationsServer::new(service.clone()).max_decoding_message_size(most))
            .add_service(FleetServer::new(service.clone()).max_decoding_message_size(most))
            .add_service(ClusterServer::new(service.clone()).max_decoding_message_size(most))
            .add_service(TrustServer::new(service.clone()).max_decoding_message_size(MAX_TRUST_REQUEST_BYTES))
            // An agent of release 0.1.0 sets no bound on its heartbeats.
            .add_service(AgentsServer::new(service.clone()).max_decoding_message_size(MAX_REPLY_BYTES))
            .add_service(PeerServer::new(service.clone()).max_decoding_message_size(MAX_REPLY_BYTES))
            .add_service(UpgradeServer::new(service.clone()))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        listener::serve(service.clone(), routes, listener, people_threads).await
    };
    tokio::select! {
        Err(error) = server => error,
        Some(Err(panic)) = feeder.join_next() => panic.into(),
        never = service.keep_rebuilding() => match never {},
        never = service.keep_member_certificates() => match never {},
        never = health::keep_checking(&controller, health) => match never {},
    }
}

/// 0 asks for the default.
fn page_size(asked: u32) -> usize {
    if asked == 0 { 500 } else { asked.min(5000) as usize }
}

/// A task is cancelled when its controller stops. The outcome is then unknown, and another controller may answer.
fn task_failure_status(cause: JoinError) -> Status {
    match cause.is_cancelled() {
        true => Status::unavailable("this controller is stopping"),
        false => Status::internal("the call failed inside the controller"),
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_call_that_a_stopping_controller_drops_may_be_tried_again() {
        let call = tokio::spawn(std::future::pending::<()>());
        call.abort();
        assert!(berth_client::is_transient(&super::task_failure_status(call.await.unwrap_err())));
    }
}
