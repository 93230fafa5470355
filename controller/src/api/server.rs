//! Puts the gRPC services on one port, and runs their background tasks.

use std::sync::Arc;

use berth_proto::v1::agents_server::AgentsServer;
use berth_proto::v1::allocations_server::AllocationsServer;
use berth_proto::v1::cluster_server::ClusterServer;
use berth_proto::v1::fleet_server::FleetServer;
use berth_proto::v1::trust_server::TrustServer;
use berth_proto::{DESCRIPTORS, MAX_REPLY_BYTES};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::service::Routes;

use super::service::Service;
use super::{health, listener};
use crate::group::Controller;
use crate::leader::runtime::Leaderships;
use crate::schema::peer::peer_server::PeerServer;
use crate::schema::peer::upgrade_server::UpgradeServer;
use crate::sessions::runtime::keep_relaying;
use crate::settings::Limits;

/// This is small because `Join` is open to anyone.
const MAX_TRUST_REQUEST_BYTES: usize = 256 << 10;

/// Returns only if it fails.
pub async fn serve(
    controller: Arc<Controller>,
    leaderships: Leaderships,
    listener: TcpListener,
    limits: Limits,
    client_runtime: Handle,
) -> listener::ServeError {
    let (health, health_service) = tonic_health::server::health_reporter();
    let service = Service::new(controller.clone(), leaderships, limits);
    let (mut feeder, fed) = (JoinSet::new(), service.clone());
    feeder.spawn_on(async move { fed.subscriptions.keep_feeding(&fed.controller.replica).await }, &client_runtime);
    feeder.spawn(keep_relaying(service.sessions.clone(), controller.clone(), service.leaderships.clone()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = async {
        let max_bytes = limits.request_bytes();
        let routes = Routes::new(AllocationsServer::new(service.clone()).max_decoding_message_size(max_bytes))
            .add_service(FleetServer::new(service.clone()).max_decoding_message_size(max_bytes))
            .add_service(ClusterServer::new(service.clone()).max_decoding_message_size(max_bytes))
            .add_service(TrustServer::new(service.clone()).max_decoding_message_size(MAX_TRUST_REQUEST_BYTES))
            // An agent of release 0.1.0 sets no bound on its heartbeats.
            .add_service(AgentsServer::new(service.clone()).max_decoding_message_size(MAX_REPLY_BYTES))
            .add_service(PeerServer::new(service.clone()).max_decoding_message_size(MAX_REPLY_BYTES))
            .add_service(UpgradeServer::new(service.clone()))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        listener::serve(service.clone(), routes, listener, client_runtime).await
    };
    tokio::select! {
        Err(error) = server => error,
        Some(Err(panic)) = feeder.join_next() => panic.into(),
        never = service.keep_dropping_unused_openings() => match never {},
        never = service.keep_rebuilding() => match never {},
        never = service.keep_member_certificates() => match never {},
        never = health::keep_checking(&controller, health) => match never {},
    }
}
