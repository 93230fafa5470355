//! A gRPC caller gets the same rules as the command line, from any controller.

use std::process::Stdio;

use berth_ledger::Span;
use berth_proto::convert::{duration, time};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::cancel_outcome::Outcome;
use berth_proto::v1::exec_inherited_request::Inherit;
use berth_proto::v1::fleet_client::FleetClient;
use berth_proto::v1::gpu_status::State::{Free, Held, Unavailable};
use futures::TryStreamExt;
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::harness::{Cluster, current_user, eventually, fleet};

/// A connection to a follower, with the certificate of an ordinary user.
fn follower(cluster: &Cluster) -> Channel {
    cluster.cli_as("user", &current_user());
    cluster.dial((cluster.leader() + 1) % 3, &cluster.credentials("user", &current_user()))
}

#[test]
fn a_filter_cancels_waiting_jobs_first_and_nothing_that_does_not_match() {
    let cluster = Cluster::start(3, &fleet(2, 1));
    let anothers = cluster.cli_as("user", "ben").id("alloc -J sweep -w n1 -g1 -c1 --at now+5h -t 1h");
    let running = cluster.start_job("-J sweep -w n1 -g1 -c1 -t 10m", "running", 0);
    let waiting = cluster.submit("-J sweep -w n1 -g1 -c1 -t 10m", "true");
    let reservation = cluster.cli.id("alloc -J sweep -w n2 -g1 -c1 -t 1h");
    let inside = cluster.submit(&format!("-J other --reservation {reservation} --hold -c1 -t 5m"), "true");

    Runtime::new().unwrap().block_on(async {
        let mut stub = AllocationsClient::new(follower(&cluster));
        let mut request = v1::CancelMatchingRequest { key: "sweep".into(), ..Default::default() };
        assert!(Reason::Malformed.matches(&stub.cancel_matching(request.clone()).await.unwrap_err()));

        request.filter = Some(v1::Filter { name: "sweep".into(), ..Default::default() });
        let outcomes: Vec<_> = stub.cancel_matching(request).await.unwrap().into_inner().try_collect().await.unwrap();
        let describe = |outcome: v1::CancelOutcome| match outcome.outcome.unwrap() {
            Outcome::Cancelled(allocation) => (allocation.id, None),
            Outcome::KeptReservation(kept) => (outcome.id, Some(kept.job_inside.unwrap().id)),
            other => panic!("{other:?}"),
        };
        let outcomes = Vec::from_iter(outcomes.into_iter().map(describe));
        assert_eq!(outcomes, [(waiting, None), (running, None), (reservation, Some(inside))]);
    });
    cluster.cli.await_state(running, "cancelled");
    assert_eq!(cluster.cli.show(waiting)["attempt"], 0);
    assert_eq!(cluster.cli.show(reservation)["state"], "running");
    assert_eq!(cluster.cli.show(anothers)["state"], "booked");
}

#[test]
fn a_cancel_by_filter_goes_on_across_a_failover() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let first = cluster.submit("--hold -c1 -t 1m", "true");
    // With one task running, the filter matches only a part of the array, so each waiting task is cancelled by itself.
    let array = cluster.submit("--array 0-500%1 -g1 -c1 -t 1h", "sleep 600");
    eventually("a task runs", || cluster.cli.rows("list --state running").len() == 1);

    let mut cancel = cluster.cli.command("--timeout 60 cancel --state queued").stdout(Stdio::null()).spawn().unwrap();
    cluster.cli.await_state(first, "cancelled");
    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    assert!(cancel.wait().unwrap().success());
    let left = cluster.cli.rows("list");
    assert_eq!(Vec::from_iter(left.iter().map(|row| &row["state"])), ["queued", "running"]);
    assert_eq!(left[0]["id"], array);
    cluster.cli.ok(&format!("cancel {array}_0"));
    eventually("the array ends with no other task started", || cluster.cli.rows("list").is_empty());
}

#[test]
fn extensions_by_a_length_add_up_and_a_retry_adds_nothing() {
    let cluster = Cluster::start(3, &fleet(1, 1));
    let id = cluster.cli.id("alloc -g1 -c1 -t 1h");
    Runtime::new().unwrap().block_on(async {
        let stub = AllocationsClient::new(follower(&cluster));
        let extend = async |key: &str, by| {
            stub.clone().extend(v1::ExtendRequest { key: key.into(), id, until: None, by: Some(duration(by)) }).await
        };
        let hour = Span::from_secs(3600);
        let (first, second) = tokio::join!(extend("first", hour), extend("second", hour));
        first.and(second).unwrap();
        let extended = extend("first", hour).await.unwrap().into_inner();
        let [start, end] = [extended.start, extended.end].map(|at| time("at", at.unwrap()).unwrap());
        assert_eq!(end.since(start), Span::from_secs(3 * 3600));
        assert!(Reason::Malformed.matches(&extend("endless", Span::from_days(1_000_000)).await.unwrap_err()));
    });
}

#[test]
fn the_controllers_work_out_steps_tasks_gpu_states_and_usage() {
    let cluster = Cluster::start(3, &fleet(3, 2));
    let id = cluster.cli.id("alloc -w n[1-2] --ntasks-per-node 2 --gpus-per-task 1 -c1 -t 1h");
    cluster.cli.ok("drain n3 --gpu 0 --reason fan");
    Runtime::new().unwrap().block_on(async {
        let channel = follower(&cluster);
        let mut stub = AllocationsClient::new(channel.clone());

        let work = Some(v1::Work { arguments: vec!["true".into()], directory: "/".into(), ..Default::default() });
        let second_node = v1::SrunStep { relative: Some(1), overlap: true, ..Default::default() };
        for (inherit, expected) in
            [(Inherit::LikeRun(Default::default()), "n1:2 n2:2"), (Inherit::LikeSrun(second_node), "n2:2")]
        {
            let (key, work, inherit) = (expected.to_owned(), work.clone(), Some(inherit));
            let step = stub.exec_inherited(v1::ExecInheritedRequest { key, id, work, inherit }).await.unwrap();
            let parts = step.into_inner().parts.into_iter().map(|part| format!("{}:{}", part.node, part.tasks));
            assert_eq!(Vec::from_iter(parts).join(" "), expected);
        }

        let found = stub.get(v1::GetRequest { id, with_tasks: true, ..Default::default() }).await.unwrap().into_inner();
        let tasks = Vec::from_iter(found.tasks.iter().map(|task| (task.rank, &*task.node, task.gpus[0])));
        assert_eq!(tasks, [(0, "n1", 0), (1, "n1", 1), (2, "n2", 0), (3, "n2", 1)]);

        let nodes = FleetClient::new(channel).list_nodes(v1::ListNodesRequest::default()).await.unwrap().into_inner();
        let gpus = Vec::from_iter(nodes.nodes.iter().flat_map(|node| &node.gpus));
        assert_eq!(Vec::from_iter(gpus.iter().map(|gpu| gpu.state())), [Held, Held, Held, Held, Unavailable, Free]);
        assert!(gpus[4].unavailable_reason.contains("fan"), "{gpus:?}");

        let usage = stub.get_usage(v1::UsageRequest::default()).await.unwrap().into_inner();
        let [start, now] = [found.start, usage.to].map(|at| time("at", at.unwrap()).unwrap());
        let rows = Vec::from_iter(usage.rows.iter().map(|row| (row.user.clone(), row.allocations, row.gpu_ms)));
        assert_eq!(rows, [(current_user(), 1, 4 * now.since(start).millis())]);
    });
}

#[test]
fn the_pages_of_usage_add_up_to_the_whole() {
    let cluster = Cluster::start(1, &fleet(1, 4));
    (0..4).for_each(|_| drop(cluster.cli.ok("run -g1 true")));
    eventually("all have ended", || cluster.cli.json("list") == serde_json::json!([]));
    cluster.cli_as("user", "ana");
    Runtime::new().unwrap().block_on(async {
        let mut stub = AllocationsClient::new(cluster.dial(0, &cluster.credentials("user", "ana")));
        let whole = stub.get_usage(v1::UsageRequest::default()).await.unwrap().into_inner();
        let mut request = v1::UsageRequest { from: whole.from, to: whole.to, page_size: 3, ..Default::default() };
        let mut pages = Vec::new();
        while pages.is_empty() || !request.page_token.is_empty() {
            let page = stub.get_usage(request.clone()).await.unwrap().into_inner();
            pages.push((page.rows[0].allocations, page.rows[0].gpu_ms));
            request.page_token = page.next_page_token;
        }
        assert_eq!((pages.len(), pages[0].0, pages[1].0), (2, 3, 1));
        assert_eq!((whole.rows[0].allocations, whole.rows[0].gpu_ms), (4, pages[0].1 + pages[1].1));
    });
}
