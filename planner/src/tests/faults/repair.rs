//! Outages, late handovers, silent nodes and lost hardware.

use berth_ledger::{ExceptionCause, Exit};

use crate::tests::scenario::*;
use crate::{Inventory, NodeOperation, SchedulerError};

#[test]
fn after_an_outage_bookings_keep_their_order_and_record_the_cause() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let line = [(); 3].map(|()| cluster.job("-g1 -t10 --begin 00:01"));
    let untouched = cluster.job("-g1 -t10 --begin 02:00");
    cluster.outage_until(minute(5));
    assert_eq!(line.map(|id| cluster.start(id)), [second(300), second(930), second(1560)]);
    assert_eq!(line.map(|id| cluster.causes(id)), [[ExceptionCause::Outage]; 3]);
    assert_eq!((cluster.start(untouched), cluster.causes(untouched)), (minute(120), vec![]));
}

#[test]
fn an_outage_longer_than_a_jobs_window_keeps_its_exit_status() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-g1 -t1");
    cluster.cut_off("n1");
    cluster.exit(id, 3);
    cluster.outage_until(minute(10));
    cluster.run_until(second(605));
    cluster.reconnect("n1");
    assert_eq!((cluster.state(id).as_str(), cluster.get(id).run().unwrap().exit), ("failed", Some(Exit::Code(3))));
}

#[test]
fn a_fixed_window_behind_a_late_handover_starts_late_and_keeps_its_end() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (slow, next) = (cluster.reserve("-g1 -t1"), cluster.reserve("-g1 -t2"));
    cluster.stubborn.insert(slow);
    cluster.run_until(second(90));
    assert_eq!([slow, next].map(|id| cluster.state(id)), ["releasing", "booked"]);
    cluster.stubborn.clear();
    cluster.settle();
    let window = cluster.get(next).visible_window().unwrap();
    assert_eq!(
        (window.start, window.end, cluster.causes(next)),
        (second(90), minute(3), vec![ExceptionCause::LateHandover])
    );
}

#[test]
fn a_fixed_window_fails_only_when_its_end_passes() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (slow, next) = (cluster.reserve("-g1 -t1"), cluster.reserve("-g1 -t1"));
    cluster.stubborn.insert(slow);
    cluster.run_until(second(119));
    assert_eq!(cluster.state(next), "booked");
    cluster.run_until(second(120));
    assert_eq!(cluster.state(next), "failed");
}

#[test]
fn bookings_on_a_gpu_that_fails_move_to_another() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let (fixed, flexible) = (cluster.reserve("-g1 --at 01:00"), cluster.job("-g1 --begin 03:00"));
    let inventory = cluster.inventories.get_mut("n1").unwrap();
    inventory.spec.gpus.remove(0);
    cluster.run_until(second(2));
    assert!([fixed, flexible].iter().all(|&id| cluster.layout(id).ends_with("g1") && cluster.causes(id).is_empty()));
    assert_eq!([fixed, flexible].map(|id| cluster.start(id)), [minute(60), minute(180)]);
    assert_eq!(cluster.node("n1").spec.gpus.len(), 1);
}

#[test]
fn a_broken_driver_takes_gpus_out_of_service_and_forgets_none() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let healthy = cluster.inventories["n1"].clone();
    let broken = cluster.inventories.get_mut("n1").unwrap();
    (broken.driver_fault, broken.spec.gpus) = (Some("driver not loaded".into()), Vec::new());
    cluster.settle();
    let (gpu_job, cpu_job) = (cluster.job("-g2 -c1"), cluster.job(""));
    assert_eq!([gpu_job, cpu_job].map(|id| cluster.state(id)), ["queued", "running"]);
    cluster.inventories.insert(healthy.spec.name.clone(), healthy);
    cluster.settle();
    assert_eq!(cluster.state(gpu_job), "running");
}

#[test]
fn a_silent_node_takes_no_work_and_its_job_fails_only_when_its_window_has_passed() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 1));
    let job = cluster.job("-N2 -g1 -t1");
    cluster.cut_off("n1");
    cluster.run_until(second(14));
    assert!(!cluster.node("n1").condition.silent);
    cluster.run_until(second(16));
    let waiting = cluster.job("-w n1");
    assert_eq!([job, waiting].map(|id| cluster.state(id)), ["running", "queued"]);
    cluster.run_until(second(90));
    let elsewhere = cluster.job("-w n2 -g1");
    assert_eq!([job, waiting, elsewhere].map(|id| cluster.state(id)), ["node_fail", "queued", "running"]);
    cluster.reconnect("n1");
    assert_eq!(cluster.state(waiting), "running");
}

#[test]
fn bookings_leave_a_silent_node_only_as_their_start_nears() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 1));
    let id = cluster.reserve("-g1 --at 00:05");
    cluster.cut_off("n1");
    cluster.run_until(minute(2));
    assert!(cluster.layout(id).starts_with("n1"));
    cluster.run_until(minute(5));
    assert_eq!((cluster.state(id).as_str(), &cluster.layout(id)[..2], cluster.causes(id)), ("running", "n2", vec![]));
}

#[test]
fn when_many_nodes_fall_silent_together_nothing_is_given_up() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 1));
    let job = cluster.job("-w n1 -t1");
    cluster.cut_off("n1");
    cluster.cut_off("n2");
    cluster.exit(job, 0);
    cluster.run_until(minute(5));
    assert_eq!(cluster.state(job), "running");
    cluster.reconnect("n1");
    assert_eq!(cluster.state(job), "completed");
}

#[test]
fn a_new_leader_gives_every_node_a_fresh_deadline_and_starts_nothing_unheard() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.cut_off("n1");
    cluster.outage_until(minute(10));
    let id = cluster.job("-g1");
    cluster.run_until(second(602));
    assert_eq!((cluster.state(id).as_str(), cluster.node("n1").condition.silent), ("booked", false));
    cluster.reconnect("n1");
    assert_eq!((cluster.state(id).as_str(), cluster.causes(id)), ("running", vec![]));
}

#[test]
fn a_drain_lets_jobs_finish_and_moves_bookings() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (running, booked) = (cluster.job("-g1"), cluster.job("-g1"));
    let affected = cluster.operate_on_node("n1", NodeOperation::Drain { gpu: Some("0".into()), reason: "fan".into() });
    assert_eq!(affected, Ok(vec![running, booked]));
    assert_eq!([running, booked].map(|id| cluster.state(id)), ["running", "queued"]);
    assert_eq!(cluster.causes(booked), [ExceptionCause::OperatorOrder]);
    cluster.operate_on_node("n1", NodeOperation::Resume { gpu: Some("0".into()) }).unwrap();
    assert_eq!(cluster.state(booked), "booked");
}

#[test]
fn another_machine_cannot_take_a_nodes_name_nor_an_older_agent_its_session() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let own = cluster.inventories["n1"].clone();
    let impostor = cluster.scheduler.connect(Inventory { machine: "other".into(), ..own.clone() }, vec![]);
    assert!(matches!(impostor, Err(SchedulerError::NameTaken(_))));
    cluster.scheduler.connect(Inventory { incarnation: 2, ..own.clone() }, vec![]).unwrap();
    assert!(matches!(cluster.scheduler.connect(own, vec![]), Err(SchedulerError::Superseded(_))));
}

#[test]
fn a_job_for_a_removed_node_says_that_the_node_is_gone() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let id = cluster.job("-w n2 --begin 01:00");
    cluster.cut_off("n2");
    cluster.run_until(second(20));
    cluster.operate_on_node("n2", NodeOperation::Remove).unwrap();
    assert!(cluster.explain(id).reason.contains("no longer has: there is no node n2"));
}
