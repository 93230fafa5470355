//! Deadlines run on through any number of changes of leader.

use berth_ledger::{Span, Time};

use crate::tests::scenario::*;

fn change_leader_until(cluster: &mut Scenario, every_s: u64, end: Time) {
    while cluster.now < end {
        cluster.outage_until(cluster.now);
        cluster.run_until(end.min(cluster.now + Span::from_secs(every_s)));
    }
}

#[test]
fn a_launch_stays_overdue_whether_its_node_is_silent_or_only_stuck() {
    for is_silent in [false, true] {
        let mut cluster = Scenario::new(&fleet("a,b,c", 1));
        cluster.edit_report = |node, report| report.steps.retain(|_, _| node == "a");
        let job = cluster.job("-N2 -w a,b -t600");
        if is_silent {
            cluster.cut_off("b");
        }
        change_leader_until(&mut cluster, 25, second(59));
        assert_eq!(cluster.state(job), "running");
        change_leader_until(&mut cluster, 25, second(84));
        assert_eq!(cluster.state(job), if is_silent { "releasing" } else { "node_fail" });
        assert_eq!(&*cluster.get(job).outcome().unwrap().reason, "node b did not launch it within 1m");
    }
}

#[test]
fn a_new_leader_does_not_doubt_a_launch_that_the_last_has_seen() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let job = cluster.job("-N2 -w a,b -t600");
    cluster.cut_off("b");
    change_leader_until(&mut cluster, 100, second(200));
    assert_eq!(cluster.state(job), "running");
}

#[test]
fn a_silent_node_is_lost_even_if_no_leader_lasts_a_tenth_of_the_wait() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let job = cluster.job("-N2 -w a,b -t600 --no-requeue");
    cluster.cut_off("b");
    change_leader_until(&mut cluster, 25, second(300));
    assert_eq!(cluster.state(job), "running");
    change_leader_until(&mut cluster, 25, second(500));
    assert_eq!(cluster.state(job), "node_fail");
}

#[test]
fn an_unused_reservations_grace_runs_through_failovers_and_begins_again_after_an_outage() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.unused_reservation_grace = Some(Span::from_secs(100)));
    let first = cluster.reserve("-g1 -t600");
    change_leader_until(&mut cluster, 30, second(99));
    assert_eq!(cluster.state(first), "running");
    change_leader_until(&mut cluster, 30, second(102));
    assert_eq!(cluster.state(first), "completed");

    let next = cluster.reserve("-g1 -t600");
    cluster.run_until(second(110));
    cluster.outage_until(minute(60));
    change_leader_until(&mut cluster, 30, minute(60) + Span::from_secs(99));
    assert_eq!(cluster.state(next), "running");
    change_leader_until(&mut cluster, 30, minute(62));
    assert_eq!(cluster.state(next), "completed");
}

#[test]
fn old_keys_are_forgotten_even_if_no_leader_lasts_a_minute() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let write = cluster.write();
    cluster.scheduler.accept_time(&write).unwrap();
    cluster.settle();
    cluster.outage_until(minute(25 * 60));
    assert!(cluster.scheduler.ledger().idempotency_record(write.key_digest()).is_some());
    change_leader_until(&mut cluster, 40, minute(25 * 60 + 2));
    assert!(cluster.scheduler.ledger().idempotency_record(write.key_digest()).is_none());
}
