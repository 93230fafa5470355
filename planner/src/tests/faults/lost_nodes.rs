//! How long a silent node is waited for, and what becomes of its work.

use berth_ledger::{Payer, Span};

use crate::tests::scenario::*;

#[test]
fn a_job_is_stopped_on_its_other_nodes_five_minutes_after_one_was_last_heard() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let job = cluster.job("--nodelist=a,b --nodes=2 --gpus-per-node=1 --time=7-0 --no-requeue");
    let next = cluster.job("--nodelist=a --gpus=1");
    cluster.cut_off("b");
    cluster.run_until(second(299));
    assert_eq!(cluster.states([job, next]), ["running", "booked"]);
    cluster.run_until(second(303));
    assert_eq!(cluster.states([job, next]), ["node_fail", "running"]);
}

#[test]
fn a_new_leader_counts_on_from_the_last_and_leaves_out_the_outage() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let job = cluster.job("--nodelist=a,b --nodes=2 --time=7-0 --no-requeue");
    cluster.cut_off("b");
    cluster.run_until(second(200));
    cluster.outage_until(minute(60));
    cluster.run_until(minute(60) + Span::from_secs(99));
    assert_eq!(cluster.state(job), "running");
    cluster.run_until(minute(60) + Span::from_secs(135));
    assert_eq!(cluster.state(job), "node_fail");
}

#[test]
fn nodes_that_fell_silent_together_get_ten_minutes_even_if_some_return() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let job = cluster.job("--nodelist=a,b --nodes=2 --time=7-0 --no-requeue");
    ["b", "c"].into_iter().for_each(|node| cluster.cut_off(node));
    cluster.run_until(minute(2));
    cluster.reconnect("c");
    cluster.run_until(second(599));
    assert_eq!(cluster.state(job), "running");
    cluster.run_until(second(603));
    assert_eq!(cluster.state(job), "node_fail");
}

#[test]
fn a_job_whose_nodes_are_all_lost_waits_and_survives_if_they_return_one_after_another() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    ["a", "b"].into_iter().for_each(|node| cluster.cut_off(node));
    let job = cluster.job("--nodes=2 --time=7-0 --requeue");
    cluster.run_until(minute(20));
    assert!(cluster.reason(job).starts_with("waits for its nodes a, b, which are silent"), "{}", cluster.reason(job));
    cluster.reconnect("a");
    cluster.run_until(minute(20) + Span::from_secs(5));
    cluster.reconnect("b");
    cluster.run_until(minute(22));
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("running", 1));
}

#[test]
fn time_after_a_node_was_last_heard_is_not_charged() {
    let mut cluster = Scenario::new(&fleet("a", 1));
    let job = cluster.job("--gpus=1 --time=30 --no-requeue");
    cluster.run_until(minute(1));
    cluster.cut_off("a");
    cluster.run_until(minute(30));
    assert_eq!(cluster.state(job), "running");
    cluster.run_until(minute(31));
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).visible_window().unwrap().end), ("node_fail", minute(1)));
    assert_eq!(cluster.scheduler.ledger().charges()[&Payer::User("ana".parse().unwrap())].gpu_ms, 60_000);
}

#[test]
fn a_reservation_outlasts_a_lost_node_and_can_then_be_released() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 2));
    let reservation = cluster.reserve("--nodelist=a,b --nodes=2 --gpus-per-node=2 --cpus-per-task=4 --time=60");
    let [wide, sound, stranded] = ["--nodes=2", "--nodelist=a", "--nodelist=b"]
        .map(|nodes| cluster.job(&format!("--reservation={reservation} {nodes} --time=30 --no-requeue")));
    cluster.cut_off("b");
    cluster.run_until(minute(6));
    assert_eq!(cluster.states([reservation, wide, sound, stranded]), ["running", "node_fail", "running", "running"]);
    cluster.release(reservation).unwrap();
    cluster.run_until(minute(7));
    assert_eq!(cluster.states([reservation, sound, stranded]), ["completed", "cancelled", "cancelled"]);
}
