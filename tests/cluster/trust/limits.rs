//! Each limit refuses its user by name, and nobody else.

use berth_proto::refusal::{self, Reason};
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use uuid::Uuid;

use super::flood::narrow_connection;
use super::raw_grpc;
use crate::harness::{Cli, Cluster, current_user, eventually, fleet, wait_for};

struct LimitedCluster {
    cluster: Cluster,
    runtime: Runtime,
    ana: Cli,
    bo: Cli,
}

impl LimitedCluster {
    fn start(limit: &str) -> Self {
        Self::with_fleet(limit, "")
    }

    fn with_fleet(limit: &str, fleet: &str) -> Self {
        let mut cluster = Cluster::start(1, fleet);
        cluster.controllers[0].kill();
        cluster.write("ctl1.toml", &format!("{}[limits]\n{limit}", cluster.read("ctl1.toml")));
        cluster.controllers[0].start();
        eventually("it leads again", || cluster.cli.run("nodes").status == Some(0));
        let (ana, bo) = (cluster.cli_as("user", "ana"), cluster.cli_as("user", "bo"));
        Self { cluster, runtime: Runtime::new().unwrap(), ana, bo }
    }

    fn connect(&self) -> Channel {
        let _inside = self.runtime.enter();
        self.cluster.dial(0, &self.cluster.credentials("user", "ana"))
    }

    fn list(&self, channel: &Channel) -> Result<(), Status> {
        self.runtime.block_on(AllocationsClient::new(channel.clone()).list(v1::ListRequest::default())).map(drop)
    }

    #[track_caller]
    fn assert_refused_by(&self, key: &str, status: &Status) {
        assert!(status.code() == Code::ResourceExhausted && Reason::OverLimit.matches(status), "{status:?}");
        assert_eq!(refusal::details(status).1["limit"], key);
        assert!(status.message().starts_with("ana may have"), "{status:?}");
        self.bo.ok("list");
    }
}

#[test]
fn requests_past_the_rate_are_refused_and_a_new_connection_refills_nothing() {
    let limited = LimitedCluster::start("requests_per_s = 3");
    let list = |mut stub: AllocationsClient<Channel>| async move { stub.list(v1::ListRequest::default()).await };
    let refusal = wait_for("she is refused", || {
        let lists = (0..6).map(|_| list(AllocationsClient::new(limited.connect())));
        limited.runtime.block_on(futures::future::try_join_all(Vec::from_iter(lists))).err()
    });
    limited.assert_refused_by("requests_per_s", &refusal);
    eventually("she is served again", || limited.list(&limited.connect()).is_ok());
}

#[test]
fn a_stream_past_the_limit_is_refused_until_another_ends() {
    let limited = LimitedCluster::start("open_streams = 2");
    let watch =
        || limited.runtime.block_on(AllocationsClient::new(limited.connect()).watch(v1::WatchRequest::default()));
    let mut open = vec![watch().unwrap(), watch().unwrap()];
    limited.assert_refused_by("open_streams", &watch().unwrap_err());
    limited.ana.refuses("watch", 1, "limits.open_streams");
    limited.ana.ok("list");
    open.pop();
    eventually("there is room again", || watch().is_ok());
}

#[test]
fn calls_that_never_finish_their_request_use_up_only_their_users_places() {
    let limited = LimitedCluster::start("open_calls = 1");
    let channel = limited.connect();
    let stall =
        |channel| raw_grpc::call(channel, "/berth.v1.Allocations/List", Request::new(futures::stream::pending()));
    let calls = [0, 1].map(|_| Box::pin(stall(channel.clone())));
    let (refused, _, stalled) = limited.runtime.block_on(futures::future::select_all(calls));
    limited.assert_refused_by("open_calls", &refused.unwrap_err());
    drop((stalled, channel));
    eventually("there is room again", || limited.list(&limited.connect()).is_ok());
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let limited = LimitedCluster::start("connections = 1");
    let first = limited.connect();
    limited.list(&first).unwrap();
    limited.assert_refused_by("connections", &limited.list(&limited.connect()).unwrap_err());
    drop(first);
    eventually("there is room again", || limited.list(&limited.connect()).is_ok());
}

#[test]
fn a_request_past_the_size_is_refused_with_both_sizes() {
    let limited = LimitedCluster::start("request_mib = 2");
    let request = v1::ListRequest { page_token: "x".repeat(3 << 20), ..Default::default() };
    let status = limited.runtime.block_on(AllocationsClient::new(limited.connect()).list(request)).unwrap_err();
    assert!(status.code() == Code::OutOfRange && status.message().contains("2097152"), "{status:?}");
}

/// Submits `count` held jobs, each of which takes over a kilobyte to describe.
fn fill(limited: &LimitedCluster, count: usize) {
    let terms = Some(v1::Terms { comment: "c".repeat(1000), hold: true, ..Default::default() });
    let request = Some(v1::Request { terms, ..Default::default() });
    let work = Some(v1::Work { script: "#!/bin/sh\n".into(), directory: "/".into(), ..Default::default() });
    let create = |_| v1::CreateRequest {
        key: Uuid::new_v4().to_string(),
        request: request.clone(),
        work: work.clone(),
        ..Default::default()
    };
    let batch = v1::BatchCreateRequest { requests: (0..count).map(create).collect() };
    let results = limited.runtime.block_on(AllocationsClient::new(limited.connect()).batch_create(batch)).unwrap();
    let first = results.into_inner().results.remove(0).outcome;
    assert!(matches!(first, Some(v1::batch_create_response::result::Outcome::Allocation(_))), "{first:?}");
}

#[test]
fn replies_that_are_not_read_use_up_only_their_users_buffers() {
    let limited = LimitedCluster::with_fleet("request_mib = 2\nbuffered_mib = 2", &fleet(1, 0));
    fill(&limited, 500);
    let narrow = limited.runtime.block_on(async { narrow_connection(&limited.cluster, 0) });
    let list = |_| {
        let request = Request::new(futures::stream::iter([Vec::new()]));
        limited.runtime.block_on(raw_grpc::call(narrow.clone(), "/berth.v1.Allocations/List", request)).unwrap()
    };
    let unread = Vec::from_iter((0..5).map(list));
    let refusal = wait_for("she is refused", || limited.list(&limited.connect()).err());
    assert!(refusal.code() == Code::Unavailable && refusal.message().contains("limits.buffered_mib"), "{refusal:?}");
    let large = v1::ListRequest { page_token: "x".repeat(1 << 20), ..Default::default() };
    let refusal = limited.runtime.block_on(AllocationsClient::new(limited.connect()).list(large)).unwrap_err();
    limited.assert_refused_by("buffered_mib", &refusal);
    limited.ana.ok("show 1");
    drop(unread);
    eventually("there is room again", || limited.list(&limited.connect()).is_ok());
}

#[test]
fn stalled_watchers_leave_their_users_buffers_free_and_miss_nothing() {
    let limited = LimitedCluster::with_fleet("request_mib = 2\nbuffered_mib = 2", &fleet(1, 0));
    let mut stub = AllocationsClient::new(limited.runtime.block_on(async { narrow_connection(&limited.cluster, 0) }));
    let watch = |_| limited.runtime.block_on(stub.watch(v1::WatchRequest::default())).unwrap().into_inner();
    let mut stalled = Vec::from_iter((0..200).map(watch));
    fill(&limited, 300);
    limited.list(&limited.connect()).unwrap();
    let mut events = stalled.remove(0);
    let messages = std::iter::from_fn(|| limited.runtime.block_on(events.message()).unwrap());
    assert!(messages.filter_map(|event| Some(event.allocation?.id)).take(300).eq(1..=300));
}

#[test]
fn output_past_the_limit_is_refused_until_another_stream_ends() {
    let limited = LimitedCluster::with_fleet("open_relays = 2", &fleet(1, 0));
    let owner = limited.cluster.cli_as("user", &current_user());
    owner.ok("submit --wrap 'echo started; sleep 600'");
    let credentials = limited.cluster.credentials("user", &current_user());
    let mut stub = AllocationsClient::new(limited.runtime.block_on(async { limited.cluster.dial(0, &credentials) }));
    let mut logs = || {
        let request = v1::LogsRequest { id: 1, follow: true, ..Default::default() };
        let mut output = limited.runtime.block_on(stub.logs(request))?.into_inner();
        limited.runtime.block_on(output.message()).map(|_| output)
    };
    let mut open = Vec::from_iter((0..2).map(|_| wait_for("it runs", || logs().ok())));
    assert_eq!(refusal::details(&logs().unwrap_err()).1["limit"], "open_relays");
    open.pop();
    eventually("there is room again", || logs().is_ok());
    owner.ok("cancel 1");
}

#[test]
fn a_request_that_lists_too_much_is_refused_with_the_limit() {
    let limited = LimitedCluster::start("");
    let mut stub = AllocationsClient::new(limited.connect());
    let batch = v1::BatchCreateRequest { requests: vec![Default::default(); 1001] };
    let status = limited.runtime.block_on(stub.batch_create(batch)).unwrap_err();
    assert!(status.message().ends_with("there are 1001; the limit is 1000"), "{status:?}");
    let terms = Some(v1::Terms { dependencies: vec![Default::default(); 1_100_000], ..Default::default() });
    let swollen =
        v1::CreateRequest { request: Some(v1::Request { terms, ..Default::default() }), ..Default::default() };
    limited.assert_refused_by("buffered_mib", &limited.runtime.block_on(stub.create(swollen)).unwrap_err());
    let filter = Some(v1::Filter { nodes: vec!["n1".into(); 1001], ..Default::default() });
    let status = limited.runtime.block_on(stub.list(v1::ListRequest { filter, ..Default::default() })).unwrap_err();
    assert!(status.message().ends_with("there are 1001; the limit is 1000"), "{status:?}");
}

#[test]
fn a_user_with_no_cap_may_have_two_million_jobs_waiting() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let submit = "submit --begin now+24h --array 0-999999 --wrap true";
    (0..2).for_each(|_| drop(cluster.cli.ok(submit)));
    cluster.cli.refuses(submit, 1, "2000000");
    cluster.cli_as("user", "ana").ok(submit);
}

#[test]
fn a_limit_that_would_stop_all_work_is_refused_at_the_start() {
    let mut cluster = Cluster::empty();
    cluster.tuning = "[limits]\nopen_calls = 0".into();
    cluster.add_controller();
    cluster.cli.refuses("controller --config ctl1.toml", 2, "limits.open_calls");
}
