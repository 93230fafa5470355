//! The calls that the benchmarks make of Berth.

use std::time::{Duration, SystemTime};

use berth_client::Credentials;
use berth_harness::{Cluster, current_user};
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::batch_create_response::result::Outcome;
use berth_proto::v1::request::{Limit, Start};
use berth_proto::{MAX_REPLY_BYTES, v1};
use tonic::transport::Channel;

use crate::load::{block_on, new_key};

pub type Stub = AllocationsClient<Channel>;

/// The defaults would queue all but a few of one user's requests, and only a booking counts.
pub const BOOK_EVERYTHING: &str = "[policy.bounds]\nbookings_per_user = 10000000\nbookings = 10000000\n\
    gpu_hours_per_user = 1000000000\nhorizon_s = 31536000\n";

pub fn operator(cluster: &Cluster) -> Credentials {
    cluster.credentials("operator", &current_user())
}

/// Opens a new connection, and makes one call so that the handshake is not measured.
pub fn open_channel(cluster: &Cluster, controller: usize, credentials: &Credentials) -> Channel {
    block_on(async {
        let channel = cluster.dial(controller, credentials);
        let first = v1::ListRequest { page_size: 1, ..Default::default() };
        AllocationsClient::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES).list(first).await.unwrap();
        channel
    })
}

pub fn connect(cluster: &Cluster, controller: usize, credentials: &Credentials) -> Stub {
    AllocationsClient::new(open_channel(cluster, controller, credentials)).max_decoding_message_size(MAX_REPLY_BYTES)
}

/// A request for a reservation on one node, at the earliest time.
pub fn gpus(count: u32, limit: Duration) -> v1::CreateRequest {
    let gpus = Some(v1::GpuRequest { per_node: Some(count), ..Default::default() });
    let resources = Some(v1::Resources { gpus, ..Default::default() });
    let limit = Some(Limit::TimeLimit(limit.try_into().unwrap()));
    let request = Some(v1::Request { resources, limit, ..Default::default() });
    v1::CreateRequest { key: new_key(), request, ..Default::default() }
}

/// One GPU for an hour, in the first window from the day after tomorrow on.
pub fn booking() -> v1::CreateRequest {
    const DAY_S: u64 = 86_400;
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / DAY_S;
    let first = SystemTime::UNIX_EPOCH + Duration::from_secs((today + 2) * DAY_S);
    let mut create = gpus(1, Duration::from_hours(1));
    create.request.as_mut().unwrap().start = Some(Start::NotBefore(first.into()));
    create
}

pub fn running(script: &str, directory: &str, create: v1::CreateRequest) -> v1::CreateRequest {
    let environment = [("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into();
    let script = format!("#!/bin/sh\n{script}\n").into();
    let work = v1::Work { script, directory: directory.into(), environment, ..Default::default() };
    let log_files = Some(v1::LogFiles { stdout: "/dev/null".into(), ..Default::default() });
    v1::CreateRequest { work: Some(work), log_files, ..create }
}

pub fn check_booked(allocation: &v1::Allocation) {
    let names_a_gpu = allocation.nodes.iter().flat_map(|share| &share.gpus).any(|gpu| !gpu.uuid.is_empty());
    assert!(allocation.state() == v1::State::Booked && names_a_gpu, "{allocation:?}");
}

/// Sends one batch, and panics if any of its requests is refused.
pub async fn create_all(stub: &mut Stub, requests: Vec<v1::CreateRequest>) -> Vec<v1::Allocation> {
    let count = requests.len();
    let results = stub.batch_create(v1::BatchCreateRequest { requests }).await.unwrap().into_inner().results;
    assert_eq!(results.len(), count);
    let accepted = |result: v1::batch_create_response::Result| match result.outcome {
        Some(Outcome::Allocation(allocation)) => *allocation,
        refused => panic!("{refused:?}"),
    };
    results.into_iter().map(accepted).collect()
}
