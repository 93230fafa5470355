//! A reason names the check that really failed.

use berth_ledger::{AllocationId, Obstacle, Payer};

use crate::NodeOperation;
use crate::tests::scenario::*;

fn obstacle(cluster: &Scenario, id: AllocationId) -> Option<Obstacle> {
    cluster.explain(id).obstacle
}

#[test]
fn the_cap_that_is_named_is_the_one_that_is_full() {
    for (policy, full, expected) in [
        ("users.bo.caps.gpus = 6\naccounts.lab.caps.gpus = 2", "account lab may hold 2 GPUs", Obstacle::AccountCap),
        ("users.bo.caps.gpus = 2\naccounts.lab.caps.gpus = 6", "user bo may hold 2 GPUs", Obstacle::UserCap),
    ] {
        let mut cluster = Scenario::new(&fleet("n[1-4]", 8));
        cluster.set_policy(policy);
        let first = cluster.by("bo").job("--gpus 1 -A lab -t 30");
        cluster.reserve("--gpus 1 -A lab -t 60");
        for flags in ["", "--preemptible", "--deadline 00:20", "--array 0-99 --preemptible"] {
            let waiting = cluster.job(&format!("--gpus 1 -A lab -t 10 {flags}"));
            let explanation = cluster.explain(waiting);
            assert_says(&explanation.reason, full);
            assert_eq!(
                (explanation.obstacle, explanation.facts.rule),
                (Some(expected), Some(("caps.gpus", 2))),
                "{flags}"
            );
            assert_eq!(matches!(explanation.facts.payer, Some(Payer::Account(_))), expected == Obstacle::AccountCap);
        }
        assert_says(cluster.refusal("--gpus 1 -A lab --at 00:10"), full);
        assert_says(cluster.extend(first, minute(35)).unwrap_err(), full);
    }
}

#[test]
fn whatever_waits_has_an_obstacle_and_whatever_runs_has_none() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let drain = NodeOperation::Drain { gpu: None, reason: "fan".into() };
    cluster.operate_on_node("n2", drain).unwrap();
    let running = cluster.job("-g1 -c1 -t 30");
    let reservation = cluster.reserve("-g1 -t 10 --at 05:00");
    for (flags, expected) in [
        ("-g1".into(), Obstacle::Resources),
        ("--hold".into(), Obstacle::Held),
        ("--begin 02:00".into(), Obstacle::BeginTime),
        ("--begin 02:00 --preemptible".into(), Obstacle::BeginTime),
        ("-g1 --preemptible".into(), Obstacle::Gap),
        ("-w n2".into(), Obstacle::Hardware),
        ("-w n2 --preemptible".into(), Obstacle::Hardware),
        ("-g1 --deadline 00:20".into(), Obstacle::Deadline),
        ("-g1 --array 0-1%1".into(), Obstacle::Throttle),
        ("-g1 --array 0".into(), Obstacle::Tasks),
        (format!("-d afterok:{running}"), Obstacle::Dependency),
        (format!("-d after:{running}+5"), Obstacle::Dependency),
        (format!("-d after:{running}+5 --preemptible"), Obstacle::Dependency),
        (format!("--in {reservation} -g1"), Obstacle::Reservation),
        (format!("--in {reservation} -g1"), Obstacle::Reservation),
    ] as [(String, _); _]
    {
        let id = cluster.job(&format!("-t 10 {flags}"));
        assert_eq!(obstacle(&cluster, id), Some(expected), "{flags}: {}", cluster.reason(id));
    }
    cluster.edit_policy(|policy| policy.bounds.bookings_per_user = 0);
    let bounded = cluster.job("-g1");
    assert_eq!(cluster.explain(bounded).facts.rule, Some(("bounds.bookings_per_user", 0)));
    assert_eq!([bounded, running].map(|id| obstacle(&cluster, id)), [Some(Obstacle::Bound), None]);

    cluster.stubborn.insert(running);
    cluster.cancel(running);
    let releasing = cluster.explain(running);
    assert_eq!((releasing.obstacle, releasing.facts.nodes), (Some(Obstacle::Nodes), vec!["n1".parse().unwrap()]));
}
