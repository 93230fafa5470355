//! `berth policy`: trying, applying and showing a policy.

use std::fs;

use berth_client::{CallError, Client};
use berth_proto::v1;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::harness::{Cluster, fleet};

const RULES: &str = "[policy]\nmax_limit_s = 7200\n[policy.partitions.short]\nnodes = 'n[2-3]'\nmax_limit_s = 600\n\
    [policy.accounts.lab]\nusers = ['ana']\ncaps = { gpus = 2 }\n";

#[test]
fn a_policy_is_tried_applied_enforced_and_printed_back() {
    let cluster = Cluster::start(1, &fleet(2, 4));
    let (operator, ana) = (&cluster.cli, cluster.cli_as("user", "ana"));
    cluster.write("rules.toml", RULES);
    let before = operator.ok("policy show");

    let tried = ana.run("policy apply --dry-run rules.toml");
    let row = tried.stdout.lines().find(|line| line.starts_with("max_limit_s")).expect(&tried.stderr);
    assert_eq!(Vec::from_iter(row.split_whitespace()), ["max_limit_s", "1209600", "7200"]);
    assert!(tried.stderr.contains("partition short lists nodes that have not joined: n3"), "{tried:?}");
    ana.refuses("policy apply rules.toml", 1, "operator");
    cluster.write("bad.toml", &format!("{RULES}shares = 0\n"));
    operator.refuses("policy apply bad.toml", 2, "bad.toml: line 9, column 10: policy.accounts.lab.shares");
    assert_eq!(operator.ok("policy show"), before);

    let applied = operator.json("policy apply rules.toml");
    assert_eq!(applied["changes"][0], json!({ "key": "max_limit_s", "from": 1_209_600, "to": 7200 }));
    assert_eq!(ana.json("policy show")["accounts"]["lab"]["caps"]["gpus"], 2);
    ana.refuses("alloc --gpus 3", 1, "may hold 2 GPUs at once");
    ana.refuses("alloc -p short -t 20m", 1, "allows a limit of 10m at most");
    assert_eq!(ana.json("alloc -p short -t 5m")["nodes"][0]["name"], "n2");

    cluster.write("shown.toml", &operator.ok("policy show"));
    assert_eq!(operator.json("policy apply shown.toml"), json!({ "applied": true, "changes": [] }));
    cluster.write("before.toml", &before);
    operator.ok("policy apply before.toml");
    assert_eq!(operator.ok("policy show"), before);
}

#[test]
fn only_what_was_set_is_stored_and_the_defaults_are_shown_as_comments() {
    let mut cluster = Cluster::start(1, "");
    let in_force = |cluster: &Cluster| {
        let shown = cluster.cli.ok("policy show --timeout 60");
        assert!(shown.contains("\n# history_s = 2592000\n") && shown.contains("\n# bookings = 100000\n"), "{shown}");
        Vec::from_iter(shown.lines().filter(|line| line.contains('=') && !line.starts_with('#')).map(str::to_owned))
    };
    assert_eq!(in_force(&cluster), [""; 0]);

    // A value that is the default today is kept all the same, if it was set.
    cluster.write("rules.toml", "[policy]\nhandover_s = 30\nmax_limit_s = 600\n[policy.accounts.lab]\n");
    cluster.cli.ok("policy apply rules.toml");
    cluster.controllers[0].restart();
    assert_eq!(in_force(&cluster), ["handover_s = 30", "max_limit_s = 600"]);
    let shown = cluster.cli.json("policy show");
    assert_eq!([&shown["default_limit_s"], &shown["accounts"]["lab"]["shares"]], [600, 1]);

    // A program reads every value, and sends them all back with one changed.
    Runtime::new().unwrap().block_on(async {
        let client = cluster.client();
        let get = client.cluster(|mut stub| async move { stub.get_policy(v1::GetPolicyRequest::default()).await });
        let read = get.await.unwrap();
        assert_eq!((read.gpu_share, read.history.unwrap().seconds), (Some(true), 2_592_000));
        set(&client, v1::Policy { gpu_share: Some(false), ..read }).await.unwrap();
    });
    assert_eq!(in_force(&cluster), ["gpu_share = false", "handover_s = 30", "max_limit_s = 600"]);
}

async fn set(client: &Client, policy: v1::Policy) -> Result<v1::Policy, CallError> {
    let request = &v1::SetPolicyRequest { key: fastrand::u64(..).to_string(), policy: Some(policy) };
    client.cluster(|mut stub| async move { stub.set_policy(request.clone()).await }).await
}

#[test]
fn a_policy_that_puts_a_node_in_too_many_partitions_changes_nothing_and_stops_no_agent() {
    let mut cluster = Cluster::empty();
    cluster.add_controller().start();
    cluster.cli.ok("cluster init --timeout 60");
    cluster.add_fleet(&format!("{}partitions = ['own']\n", fleet(2, 1)));
    cluster.agents[0].start();
    cluster.await_node("n1", "up");
    let cli = cluster.cli.clone();
    let write = |node: &str, count: u32| {
        let tables = (0..count).map(|number| format!("[policy.partitions.p{number}]\nnodes = '{node}'\n"));
        fs::write(cli.folder.join("rules.toml"), String::from_iter(tables)).unwrap();
    };
    let before = cli.ok("policy show");
    for count in [257, 256] {
        write("n1", count);
        cli.refuses("policy apply rules.toml", 2, "node n1 in 257 partitions");
    }
    Runtime::new().unwrap().block_on(async {
        let rules = v1::PartitionRules { nodes: vec!["n9".into()], ..Default::default() };
        let partitions = (0..257).map(|number| (format!("p{number}"), rules.clone())).collect();
        let refusal = set(&cluster.client(), v1::Policy { partitions, ..Default::default() }).await.unwrap_err();
        assert!(refusal.to_string().contains("node n9 in 257 partitions"), "{refusal}");
    });
    assert_eq!(cli.ok("policy show"), before);
    assert!(!cli.ok("actions").contains("the policy"));
    cli.ok("run -w n1 true");

    // Nobody can know yet that n2 names a partition itself.
    write("n2", 256);
    cli.ok("policy apply rules.toml");
    cluster.agents[1].start();
    cluster.await_node("n2", "drained");
    assert!(cli.rows("nodes")[1]["reason"].as_str().unwrap().contains("node n2 in 257 partitions"));
    let diagnosis = cli.run("doctor --config client.toml").stdout;
    assert!(diagnosis.contains("n2: is out of service") && diagnosis.contains("in 257 partitions"), "{diagnosis}");
    write("n2", 255);
    cli.ok("policy apply rules.toml");
    assert_eq!(cli.ok("run -p p254 printenv BERTH_NODE"), "n2\n");
}
