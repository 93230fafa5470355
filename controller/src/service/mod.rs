//! The gRPC services. Each checks who is calling, and sends what only the leader can answer to the leader.

mod agents;
mod allocations;
mod amending;
mod backup;
mod caller;
mod cluster;
mod filter;
mod fleet;
mod health;
mod membership;
mod output;
mod peer;
mod queries;
mod routing;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::agents_server::AgentsServer;
use berth_proto::v1::allocations_server::AllocationsServer;
use berth_proto::v1::cluster_server::ClusterServer;
use berth_proto::v1::fleet_server::FleetServer;
use berth_proto::{DESCRIPTORS, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};
pub use queries::describe;
use tokio::sync::Mutex;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::controller::Controller;
use crate::schema::peer::peer_server::PeerServer;

type Answer<T> = Result<tonic::Response<T>, tonic::Status>;
type Replies<T> = tokio_stream::wrappers::ReceiverStream<Result<T, tonic::Status>>;

#[derive(Clone)]
struct Service {
    controller: Arc<Controller>,
    readers: Arc<output::Readers>,
    /// Held through `init`, `restore` and each change of membership.
    changing_group: Arc<Mutex<()>>,
    /// Held from reading an ended job's record until it is queued again, so that the record is its last.
    requeueing: Arc<Mutex<()>>,
}

/// Returns only if it fails.
pub async fn serve(controller: Arc<Controller>, listener: TcpIncoming) -> Box<dyn std::error::Error + Send + Sync> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let service = Service {
        controller: controller.clone(),
        readers: Arc::default(),
        changing_group: Arc::default(),
        requeueing: Arc::default(),
    };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = async {
        Server::builder()
            .tls_config(controller.peers.credentials().server_tls())?
            .http2_keepalive_interval(Some(Duration::from_secs(20)))
            .add_service(AllocationsServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(FleetServer::new(service.clone()))
            .add_service(ClusterServer::new(service.clone()))
            .add_service(AgentsServer::new(service.clone()))
            .add_service(PeerServer::new(service).max_decoding_message_size(MAX_REPLY_BYTES))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .serve_with_incoming(listener)
            .await?;
        Err::<std::convert::Infallible, _>("it no longer accepts connections".into())
    };
    tokio::select! {
        Err(error) = server => error,
        never = health::keep_checking(&controller, health) => match never {},
    }
}

/// 0 asks for the default.
fn page_size(asked: u32) -> usize {
    if asked == 0 { 500 } else { asked.min(5000) as usize }
}
