//! Unlucky orders of reports, requests and changes of leader.

use berth_ledger::Exit;

use crate::tests::scenario::*;
use crate::{EndingCause, NodeOperation};

#[test]
fn a_job_queued_while_its_node_was_away_for_an_instant_starts_when_it_is_back() {
    let mut cluster = Scenario::new(&fleet("a", 1));
    cluster.operate_on_node("a", NodeOperation::Drain { gpu: None, reason: "service".to_owned() }).unwrap();
    let job = cluster.job("--gpus=1");
    cluster.cut_off("a");
    cluster.scheduler.disconnect(&"a".parse().unwrap());
    cluster.operate_on_node("a", NodeOperation::Resume { gpu: None }).unwrap();
    assert_eq!(cluster.state(job), "queued");
    cluster.reconnect("a");
    assert_eq!(cluster.state(job), "running");
}

#[test]
fn a_new_leader_listens_for_a_silent_node_before_it_gives_up_an_exit_status() {
    let mut cluster = Scenario::new(&fleet("a", 1));
    let job = cluster.job("--gpus=1 --time=1");
    cluster.cut_off("a");
    cluster.run_until(second(20));
    cluster.exit(job, 3);
    cluster.outage_until(minute(5));
    cluster.reconnect("a");
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).run().unwrap().exit), ("failed", Some(Exit::Code(3))));
}

#[test]
fn a_leader_that_froze_after_a_start_does_not_blame_the_nodes_for_the_launch() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    ["a", "b"].into_iter().for_each(|node| cluster.cut_off(node));
    let job = cluster.job("--nodes=2 --time=10");
    cluster.now = minute(2);
    cluster.run_until(second(121));
    ["a", "b"].into_iter().for_each(|node| cluster.reconnect(node));
    cluster.run_until(minute(4));
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("running", 1));
}

#[test]
fn a_job_whose_time_ran_out_before_its_launch_is_booked_again() {
    let mut cluster = Scenario::new(&fleet("a", 1));
    let job = cluster.job("--gpus=1");
    cluster.end(job, EndingCause::Deadline, None);
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("running", 2));
}

#[test]
fn a_reservation_that_its_node_keeps_releasing_is_renewed_once_a_round_and_keeps_its_window() {
    let mut cluster = Scenario::new(&fleet("a", 1));
    let reservation = cluster.reserve("--gpus=1 --time=10");
    cluster.end(reservation, EndingCause::NodeFault, None);
    cluster.run_until(second(5));
    let run = cluster.get(reservation).run().unwrap();
    assert_eq!(Vec::from_iter(run.renewals.iter().map(|renewal| renewal.number)), [7]);
    cluster.run_until(second(599));
    assert_eq!(cluster.state(reservation), "running");
    cluster.run_until(minute(10));
    assert_eq!(cluster.state(reservation), "completed");
}

#[test]
fn a_job_cancelled_while_its_launch_fails_is_not_tried_again() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    let job = cluster.job("--nodes=2");
    cluster.cut_off("b");
    cluster.end(job, EndingCause::NodeFault, None);
    assert_eq!(cluster.state(job), "releasing");
    cluster.cancel(job);
    cluster.reconnect("b");
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("cancelled", 1));
}
