//! Figures for the manual, from plain clusters with the default settings. Run them in a release build, one at a time.

use std::time::{Duration, Instant};

use berth_proto::v1::{self, allocations_client::AllocationsClient};
use futures::future::join_all;
use tokio::runtime::Runtime;
use tonic::Status;
use tonic::transport::Channel;

use super::workload::RequestBuilder;
use crate::harness::{Cluster, current_user, fleet};

fn later() -> v1::CreateRequest {
    RequestBuilder::gpus(1).not_before_in(Duration::from_hours(1)).0
}

fn cancel_of(booked: &v1::Allocation) -> v1::CancelRequest {
    v1::CancelRequest { key: format!("cancel-{}", booked.id), id: booked.id, step: 0, array_index: None }
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let shares = [("least", 0), ("median", 50), ("90th percentile", 90), ("99th", 99), ("most", 100)];
    shares.map(|(name, share)| format!("{name} {:.1?}", times[((times.len() - 1) * share).div_ceil(100)])).join(", ")
}

/// Books, reads back and cancels, with no retry. Returns how long each booking took.
async fn book_until(end: Instant, mut stub: AllocationsClient<Channel>) -> Result<Vec<Duration>, Status> {
    let mut times = Vec::new();
    while Instant::now() < end {
        let began = Instant::now();
        // Every second booking starts at once, so that the agents are kept busy too.
        let booked =
            stub.create(if times.len() % 2 == 0 { later() } else { RequestBuilder::gpus(1).0 }).await?.into_inner();
        times.push(began.elapsed());
        stub.get(v1::GetRequest { id: booked.id, ..Default::default() }).await?;
        stub.cancel(cancel_of(&booked)).await?;
    }
    Ok(times)
}

#[test]
#[ignore = "a measurement, of ten minutes"]
fn heavy_load() {
    const CLIENTS: usize = 64;
    let length = Duration::from_secs(super::number_from_env("BERTH_LOAD_SECONDS", 600));
    let (cluster, runtime) = (Cluster::start(3, &fleet(4, 8)), Runtime::new().unwrap());
    let (first_term, credentials) = (cluster.term(), cluster.credentials("operator", &current_user()));
    let connect = async |number| {
        let mut stub = AllocationsClient::new(credentials.channel(&cluster.address(number % 3).parse().unwrap()));
        stub.list(v1::ListRequest::default()).await.unwrap();
        stub
    };
    let stubs: Vec<_> = (0..CLIENTS).map(|number| runtime.block_on(connect(number))).collect();
    let began = Instant::now();
    let (mut times, mut failures) = (Vec::new(), Vec::new());
    for result in runtime.block_on(join_all(stubs.into_iter().map(|stub| book_until(began + length, stub)))) {
        match result {
            Ok(own) => times.extend(own),
            Err(status) => failures.push(format!("{}: {}", status.code(), berth_client::describe_status(&status))),
        }
    }
    let (elapsed, last_term) = (began.elapsed(), cluster.term());
    assert!(failures.is_empty() && last_term == first_term, "terms {first_term} to {last_term}; {failures:#?}");
    let rate = times.len() as f64 / elapsed.as_secs_f64();
    println!(
        "{CLIENTS} clients made, read and cancelled {} bookings in {elapsed:.0?}: {rate:.0} a second",
        times.len()
    );
    println!("No call failed, and there was no election. Time to book: {}", percentiles(times));
}
