//! The record of what operators did.

use crate::harness::{Cluster, current_user, eventually};

#[test]
fn each_order_is_recorded_once_with_who_and_why_and_a_refused_one_is_not() {
    let mut cluster = Cluster::start_entrusted(3);
    cluster.join_agent(&cluster.token("--why 'new rack'"), "n1");
    let (ana, olga) = (cluster.cli_as("user", "ana"), cluster.cli_as("operator", "olga"));
    let (hers, own) = (ana.id("alloc -c1"), olga.id("alloc -c1"));
    let follower = cluster.cli_through((cluster.leader() + 1) % 3);
    olga.ok(&format!("cancel {own}"));
    olga.ok(&format!("cancel {hers} --why 'à cause de \u{1b}[31m'"));
    (0..2).for_each(|_| drop(follower.ok("drain n1 --reason 'a fan' --key once --timeout 60")));
    follower.refuses("resume n9 --why never", 1, "n9");
    ana.refuses("resume n1 --why never", 1, "operator");
    follower.ok("resume n1 --why mended");
    olga.ok("cluster backup ledger --why nightly");
    eventually("the backup is recorded", || olga.rows("actions --last 1")[0]["verb"] == "back up");

    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    let line = |action: serde_json::Value| {
        ["operator", "verb", "subject", "why"].map(|field| action[field].as_str().unwrap_or("-")).join("|")
    };
    let all = Vec::from_iter(olga.rows("actions --timeout 60").into_iter().map(line));
    let me = current_user();
    assert!(
        all.iter().any(|it| it.starts_with(&format!("{me}|create token|")) && it.ends_with("|new rack")),
        "{all:?}"
    );
    assert!(all[all.len() - 5].starts_with(&format!("{me}|admit|agent n1|")), "{all:?}");
    let last = [
        format!("olga|cancel|allocation {hers} of ana|à cause de \u{1b}[31m"),
        format!("{me}|drain|node n1|a fan"),
        format!("{me}|resume|node n1|mended"),
        "olga|back up|the ledger|nightly".into(),
    ];
    assert_eq!(all[all.len() - 4..], last);
    assert_eq!(olga.rows("actions --operator olga").len(), 2);
    assert!(!olga.ok("actions").contains('\u{1b}'));
    ana.refuses("actions", 1, "operator");
}
