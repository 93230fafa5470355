//! The gRPC API, through any controller.

use berth_client::CallError;
use berth_proto::convert;
use berth_proto::refusal::{self, Reason};
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::batch_create_response::result::Outcome;
use berth_proto::v1::{self, agents_client::AgentsClient, cluster_client::ClusterClient};
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::transport::Channel;

use crate::harness::{Cluster, current_user, eventually, fleet};

fn channel(cluster: &Cluster, controller: usize, role: &str, name: &str) -> Channel {
    cluster.dial(controller, &cluster.credentials(role, name))
}

fn one_gpu(key: impl ToString) -> v1::CreateRequest {
    let gpus = Some(v1::GpuRequest { total: Some(1), ..Default::default() });
    let request = v1::Request { resources: Some(v1::Resources { gpus, ..Default::default() }), ..Default::default() };
    v1::CreateRequest { key: key.to_string(), request: Some(request), ..Default::default() }
}

#[test]
fn every_controller_of_five_takes_writes_and_reads_the_others() {
    let cluster = Cluster::start(5, &fleet(1, 1));
    for controller in 0..5 {
        let id = cluster.cli_through(controller).id("alloc -g1 -c1");
        assert_eq!(cluster.cli_through((controller + 1) % 5).rows("list").last().unwrap()["id"], id);
        assert_eq!(cluster.cli_through(controller).ok("run echo ran").trim(), "ran");
    }
}

#[test]
fn a_batch_is_decided_in_order_and_list_pages_through_live_and_ended_alike() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    Runtime::new().unwrap().block_on(async {
        let mut stub = AllocationsClient::new(channel(&cluster, 0, "operator", &current_user()));
        let requests = Vec::from_iter((1..=300).map(one_gpu).chain([one_gpu(""), one_gpu(7)]));
        let results = stub.batch_create(v1::BatchCreateRequest { requests }).await.unwrap().into_inner().results;
        let outcomes = results.into_iter().map(|result| match result.outcome.unwrap() {
            Outcome::Allocation(allocation) => allocation.id.to_string(),
            Outcome::Refused(refused) => refused.reason,
        });
        assert!(outcomes.eq((1..=300).map(|id| id.to_string()).chain(["MALFORMED".into(), "7".into()])));

        for id in (2..=300).step_by(7) {
            stub.cancel(v1::CancelRequest { key: format!("cancel-{id}"), id, step: 0, array_index: None })
                .await
                .unwrap();
        }
        let mut request = v1::ListRequest { include_ended: true, page_size: 32, ..Default::default() };
        let mut ids = Vec::new();
        while ids.is_empty() || !request.page_token.is_empty() {
            let page = stub.list(request.clone()).await.unwrap().into_inner();
            assert!(page.allocations.len() <= 32);
            ids.extend(page.allocations.iter().map(|allocation| allocation.id));
            request.page_token = page.next_page_token;
        }
        assert_eq!(ids, Vec::from_iter(1..=300));
    });
}

#[test]
fn a_watch_resumes_across_a_failover_with_no_gap_or_repeat() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let watch = cluster.cli.spawn("watch", "watch --json --after 0");
    let events = || {
        let log = watch.log();
        let lines = log.split_inclusive('\n').filter(|line| line.starts_with('{') && line.ends_with('\n'));
        Vec::from_iter(lines.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()))
    };
    for (round, victim) in [(1, 0), (2, 1), (3, 2)] {
        cluster.controllers[victim].kill();
        cluster.cli.ok("alloc -g1 --begin now+1h");
        eventually("the watch has it", || events().len() == round);
        cluster.controllers[victim].start();
    }
    let seen: Vec<_> =
        events().iter().map(|event| (event["revision"].as_u64().unwrap(), event["id"].as_u64().unwrap())).collect();
    assert_eq!(seen, [(1, 1), (2, 2), (3, 3)]);

    Runtime::new().unwrap().block_on(async {
        let client = cluster.client();
        let watch = client.allocations(|mut stub| async move {
            stub.watch(v1::WatchRequest { after: Some(99), filter: None }).await
        });
        assert!(matches!(watch.await, Err(CallError::Refused(status)) if status.code() == Code::OutOfRange));
    });
}

#[test]
fn a_refusal_has_a_standard_code_and_structured_details() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    Runtime::new().unwrap().block_on(async {
        let mut stub = AllocationsClient::new(channel(&cluster, 0, "operator", &current_user()));
        let at = |key| {
            let mut create = one_gpu(key);
            let start = jiff::Timestamp::now().as_second() / 86_400 * 86_400 + 2 * 86_400;
            create.request.as_mut().unwrap().start =
                Some(v1::request::Start::At(convert::Timestamp { seconds: start, nanos: 0 }));
            create
        };
        let request = at("first");
        let holder = stub.create(request.clone()).await.unwrap().into_inner();
        let taken = stub.create(v1::CreateRequest { key: "second".into(), ..request }).await.unwrap_err();
        let (reason, facts) = refusal::details(&taken);
        assert_eq!(
            (taken.code(), reason.as_str(), facts["blocked_by"].as_str()),
            (Code::FailedPrecondition, "WINDOW_TAKEN", "1")
        );
        assert_eq!(facts["earliest_start"], holder.end.unwrap().to_string());

        let mut no_gpus = one_gpu("zero");
        no_gpus.request.as_mut().unwrap().resources.as_mut().unwrap().gpus.as_mut().unwrap().total = Some(0);
        assert_eq!(stub.create(no_gpus).await.unwrap_err().code(), Code::InvalidArgument);
        for (bytes, code) in [(2 << 20, Code::InvalidArgument), (5 << 20, Code::OutOfRange)] {
            let work = v1::Work { arguments: vec!["x".repeat(bytes)], directory: "/".into(), ..Default::default() };
            assert_eq!(
                stub.create(v1::CreateRequest { work: Some(work), ..one_gpu("big") }).await.unwrap_err().code(),
                code
            );
        }
    });
    assert_eq!(cluster.cli.rows("list --all").len(), 1);
}

#[test]
fn the_certificate_says_who_is_calling_also_through_a_follower() {
    let cluster = Cluster::start(3, &fleet(1, 1));
    let (ana, bo) = (cluster.cli_as("user", "ana"), cluster.cli_as("user", "bo"));
    let follower = (cluster.leader() + 1) % 3;
    cluster.cli.ok("run echo private");
    assert_eq!(ana.json("alloc -g1 --key same")["user"], "ana");
    assert_eq!(bo.id("alloc -g1 --key same"), 3, "keys belong to their user");
    bo.refuses("cancel 2", 1, "belongs to ana");
    bo.refuses("logs 1", 1, "belongs to");
    bo.refuses("drain n1 --reason mine", 1, "operator");
    cluster.cli.refuses("exec 2 true", 125, "belongs to ana");

    Runtime::new().unwrap().block_on(async {
        let mut posing = tonic::Request::new(v1::CancelRequest { key: "k".into(), id: 2, step: 0, array_index: None });
        posing.metadata_mut().insert("berth-on-behalf-of", "operator:root".parse().unwrap());
        let as_bo = channel(&cluster, follower, "user", "bo");
        let as_agent = channel(&cluster, follower, "agent", "n1");
        let refusals = [
            AllocationsClient::new(as_bo.clone()).cancel(posing).await.unwrap_err(),
            ClusterClient::new(as_bo.clone()).backup(v1::BackupRequest::default()).await.unwrap_err(),
            AgentsClient::new(as_bo).session(futures::stream::empty()).await.unwrap_err(),
            AllocationsClient::new(as_agent).list(v1::ListRequest::default()).await.unwrap_err(),
        ];
        assert!(refusals.iter().all(|status| Reason::NotAllowed.matches(status)), "{refusals:?}");
    });
    cluster.cli.ok("cancel 2");
}

#[test]
fn a_certificate_from_another_ca_is_turned_away() {
    let (cluster, other) = (Cluster::start(1, ""), Cluster::empty());
    let (address, user, theirs) = (cluster.address(0), current_user(), other.path("certs").display().to_string());
    let own = format!(
        "cert = '{theirs}/operator-{user}.pem'\nkey = '{theirs}/operator-{user}.key'\ncontrollers = ['{address}']"
    );
    for (ca, cause) in [(format!("{theirs}/ca.pem"), "certificate"), ("certs/ca.pem".to_owned(), "")] {
        cluster.write("stranger.toml", &format!("{own}\nca = '{ca}'\n"));
        let output = cluster.cli.run("list --config stranger.toml --timeout 3");
        assert!(output.status > Some(0) && output.stdout.is_empty() && output.stderr.contains(cause), "{output:?}");
    }
}

#[test]
fn what_is_past_a_limit_is_refused_by_every_rpc() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let (long, waiting) = (|| "x".repeat(300), cluster.submit("--hold", "true"));
    let gpus = |r#type| Some(v1::GpuRequest { r#type, total: Some(1), ..Default::default() });
    let nested = |r#type, test: Option<v1::constraint::Test>| {
        let count = Some(v1::Count { values: Some(v1::count::Values::Exactly(1)) });
        let (branches, constraint) = (vec![v1::Branch { r#type, count, ..Default::default() }], test.map(Some));
        Some(v1::NestedRequest {
            branches,
            constraint: constraint.map(|test| v1::Constraint { test }),
            ..Default::default()
        })
    };
    let resources = [
        v1::Resources { partitions: vec![long()], ..Default::default() },
        v1::Resources { partitions: vec!["p".into(); 257], ..Default::default() },
        v1::Resources { feature_choices: vec![v1::FeatureSet { features: vec![long()] }], ..Default::default() },
        v1::Resources { excluded_nodes: vec![long()], ..Default::default() },
        v1::Resources { gpus: gpus(long()), ..Default::default() },
        v1::Resources { nested: nested(long(), None), ..Default::default() },
        v1::Resources {
            nested: nested("core".into(), Some(v1::constraint::Test::Property(long()))),
            ..Default::default()
        },
    ];
    let terms = Some(v1::Terms { account: long(), ..Default::default() });
    let requests = resources.map(|it| v1::Request { resources: Some(it), ..Default::default() });
    let requests = requests.into_iter().chain([v1::Request { terms, ..Default::default() }]).map(Some);
    Runtime::new().unwrap().block_on(async {
        let channel = channel(&cluster, 0, "operator", &current_user());
        let (mut jobs, mut group) = (AllocationsClient::new(channel.clone()), ClusterClient::new(channel));
        let (mut refusals, key) = (Vec::new(), || "key".to_owned());
        for request in requests {
            let update = v1::UpdateRequest { key: key(), id: waiting, changes: request.clone(), ..Default::default() };
            refusals.push(jobs.update(update).await.unwrap_err());
            refusals
                .push(jobs.plan(v1::PlanRequest { request: request.clone(), ..Default::default() }).await.unwrap_err());
            refusals.push(jobs.create(v1::CreateRequest { request, ..one_gpu(key()) }).await.unwrap_err());
        }
        let work = Some(v1::Work { script: b"#!/bin/sh".into(), directory: "/".into(), ..Default::default() });
        let log_files = Some(v1::LogFiles { stdout: "x".repeat(5000), ..Default::default() });
        refusals.push(jobs.create(v1::CreateRequest { work, log_files, ..one_gpu(key()) }).await.unwrap_err());
        for policy in [
            v1::Policy { accounts: [(long(), Default::default())].into(), ..Default::default() },
            v1::Policy { handover: Some(convert::Duration { seconds: 3601, nanos: 0 }), ..Default::default() },
        ] {
            refusals
                .push(group.set_policy(v1::SetPolicyRequest { key: key(), policy: Some(policy) }).await.unwrap_err());
        }
        let root = v1::graph::Vertex { path: "/c".into(), r#type: "cluster".into(), size: 1, ..Default::default() };
        for vertex in
            [v1::graph::Vertex { size: u64::MAX, ..root.clone() }, v1::graph::Vertex { r#type: long(), ..root }]
        {
            let graph = Some(v1::Graph { vertices: vec![vertex] });
            refusals.push(group.set_graph(v1::SetGraphRequest { key: key(), graph }).await.unwrap_err());
        }
        refusals.iter().for_each(|refusal| assert!(Reason::Malformed.matches(refusal), "{refusal}"));
    });
}
