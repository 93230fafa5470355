//! Streams that are opened and never read.

use berth_harness::{eventually, fleet};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use futures::future::join_all;
use tonic::{Response, Status};

use super::{Case, LIKE, case};
use crate::load::block_on;
use crate::requests::Stub;
use crate::worst::stage::Stage;

const STREAMS_PER_CONNECTION: usize = 100;

/// Opens as many of the case's streams as the limits allow. Nothing reads their connections between calls of `block_on`.
fn open<T>(s: &Stage, call: impl AsyncFn(Stub) -> Result<Response<T>, Status>) -> Vec<T> {
    let connections = Vec::from_iter((0..s.n.div_ceil(STREAMS_PER_CONNECTION)).map(|_| s.connect()));
    let results = block_on(join_all(connections.into_iter().cycle().take(s.n).map(|stub| call(stub))));
    let allowed = results.into_iter().filter(|result| !result.as_ref().is_err_and(|no| Reason::OverLimit.matches(no)));
    let streams = Vec::from_iter(allowed.map(|result| result.unwrap().into_inner()));
    assert!(!streams.is_empty());
    streams
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("watchers", "Watch", (5000, "watchers that stop reading"), LIKE, |s| {
        s.nodes(4);
        let flags = format!("-H --comment {}", "x".repeat(1000));
        s.submit(2000, &flags);
        let _streams = s.grows("they watch from the start and from now, and 2,000 jobs come", |s| {
            let streams = open(s, async |mut stub| stub.watch(v1::WatchRequest { after: fastrand::bool().then_some(0), filter: None }).await);
            s.submit(2000, &flags);
            streams
        });
    }),
    case("logs", "Logs SendInput SendOutput ReceiveInput", (2000, "streams of one job"), LIKE, |s| {
        s.cluster.add_fleet(&fleet(1, 1));
        s.cluster.agents[0].start();
        s.cluster.await_agents();
        let id = s.id("submit --wrap 'seq 1000000; touch written; exec sleep 600'");
        eventually("the job has written its output", || s.cluster.path("written").exists());
        let logs = v1::LogsRequest { id, follow: true, ..Default::default() };
        drop(s.grows("follow its output", |s| open(s, async |mut stub| stub.logs(logs.clone()).await)));
        let first = v1::Input { target: Some(v1::input::Target { id, ..Default::default() }), ..Default::default() };
        let input = || futures::stream::iter([first.clone()]).chain(futures::stream::pending());
        s.grows("open its input", |s| open(s, async |mut stub| stub.send_input(input()).await));
    }),
];
