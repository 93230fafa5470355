//! `berth policy`

use serde_json::json;

use crate::harness::{Cluster, fleet};

const RULES: &str = "[policy]\nmax_limit_s = 7200\n[policy.partitions.short]\nnodes = 'n[2-3]'\nmax_limit_s = 600\n\
    [policy.accounts.lab]\nusers = ['ana']\ncaps = { gpus = 2 }\n";

#[test]
fn a_policy_is_tried_applied_enforced_and_printed_back() {
    let cluster = Cluster::start(1, &fleet(2, 4));
    let (operator, ana) = (&cluster.cli, cluster.person("user", "ana"));
    cluster.write("rules.toml", RULES);
    let before = operator.ok("policy show");

    let tried = ana.run("policy apply --dry-run rules.toml");
    let row = tried.stdout.lines().find(|line| line.starts_with("max_limit_s")).expect(&tried.stderr);
    assert_eq!(Vec::from_iter(row.split_whitespace()), ["max_limit_s", "31536000", "7200"]);
    assert!(tried.stderr.contains("partition short lists nodes that have not joined: n3"), "{tried:?}");
    ana.refuses("policy apply rules.toml", 1, "operator");
    cluster.write("bad.toml", &format!("{RULES}shares = 0\n"));
    operator.refuses("policy apply bad.toml", 2, "bad.toml: line 9, column 10: policy.accounts.lab.shares");
    assert_eq!(operator.ok("policy show"), before);

    let applied = operator.json("policy apply rules.toml");
    assert_eq!(applied["changes"][0], json!({ "key": "max_limit_s", "from": 31_536_000, "to": 7200 }));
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
