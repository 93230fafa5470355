//! Each limit refuses its user by name, and nobody else.

use berth_proto::refusal::{self, Reason};
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::raw_grpc;
use crate::harness::{Cli, Cluster, eventually, fleet, wait_for};

struct LimitedCluster {
    cluster: Cluster,
    runtime: Runtime,
    ana: Cli,
    bo: Cli,
}

impl LimitedCluster {
    fn start(limit: &str) -> Self {
        let mut cluster = Cluster::start(1, "");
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
