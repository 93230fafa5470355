//! Agents' sessions outlast leaders, and agents outlast the controllers that hold their sessions.

use berth_ledger::{NodeName, Span};

use crate::tests::scenario::*;
use crate::{Absence, Inventory, LivenessTimeouts, SchedulerError};

fn n1() -> [NodeName; 1] {
    ["n1".parse().unwrap()]
}

#[test]
fn a_node_whose_controller_is_lost_gets_one_fresh_deadline_and_no_work() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    ["n1", "n2"].into_iter().for_each(|node| cluster.cut_off(node));
    cluster.run_until(second(1));
    cluster.scheduler.await_return(&n1(), Absence::Orphaned);
    let job = cluster.job("-w n1");
    assert_ne!(cluster.state(job), "running");
    cluster.run_until(second(19));
    assert_eq!(["n1", "n2"].map(|node| cluster.node(node).condition.silent), [false, true]);
    cluster.scheduler.await_return(&n1(), Absence::Orphaned);
    cluster.run_until(second(22));
    assert!(cluster.node("n1").condition.silent);
}

#[test]
fn the_deadline_grows_with_the_number_of_agents_that_must_dial_again() {
    let deadlines = [0, 15_000].map(|agents| LivenessTimeouts::default().time_to_return(agents));
    assert_eq!(deadlines, [20, 80].map(Span::from_secs));
}

#[test]
fn a_moving_agent_takes_work_and_is_no_rival_to_itself_though_a_clone_is() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let own = Inventory { instance: "own".into(), session: 1, ..cluster.inventories["n1"].clone() };
    cluster.scheduler.disconnect(&n1()[0]);
    cluster.scheduler.connect(own.clone(), vec![]).unwrap();
    let next = Inventory { session: 2, ..own.clone() };
    assert!(matches!(cluster.scheduler.connect(next.clone(), vec![]), Err(SchedulerError::SessionInUse(_))));

    cluster.cut_off("n1");
    cluster.scheduler.await_return(&n1(), Absence::Moving);
    let clone = Inventory { instance: "clone".into(), earlier_instances: vec!["own".into()], session: 3, ..own };
    assert!(matches!(cluster.scheduler.connect(clone, vec![]), Err(SchedulerError::SessionInUse(_))));
    let job = cluster.job("-w n1");
    assert_eq!(cluster.state(job), "running");
    cluster.scheduler.connect(next, vec![]).unwrap();
    cluster.settle();
    assert_eq!(cluster.node("n1").condition.session, 2);
}

#[test]
fn a_new_leader_refuses_an_earlier_start_of_an_agent_before_it_has_heard_the_later() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let earlier = Inventory { session: 1, ..cluster.inventories["n1"].clone() };
    cluster.scheduler.connect(Inventory { incarnation: 2, session: 2, ..earlier.clone() }, vec![]).unwrap();
    cluster.cut_off("n1");
    cluster.settle();
    cluster.outage_until(second(1));
    assert!(matches!(cluster.scheduler.connect(earlier, vec![]), Err(SchedulerError::Superseded(_))));
}

#[test]
fn a_new_leader_waits_longer_the_more_agents_the_last_one_still_held() {
    let mut cluster = Scenario::new(&fleet("n[1-751]", 1));
    (1..=751).for_each(|number| cluster.cut_off(&format!("n{number}")));
    cluster.outage_until(second(0));
    cluster.run_until(second(14));
    cluster.reconnect("n1");
    cluster.run_until(second(21));
    assert!(!cluster.node("n2").condition.silent);
    cluster.run_until(second(23));
    assert!(cluster.node("n2").condition.silent);
}
