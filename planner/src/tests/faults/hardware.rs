//! Hardware that appears, goes or is renumbered, and nodes that find fault with themselves.

use berth_ledger::{AllocationId, ExceptionCause, Gpu};

use crate::tests::scenario::*;
use crate::{EndingCause, Inventory};

fn change(cluster: &mut Scenario, edit: impl FnOnce(&mut Inventory)) {
    edit(cluster.inventories.get_mut("n1").unwrap());
    cluster.run_until(cluster.now + berth_ledger::Span::from_secs(3));
}

fn held(cluster: &Scenario, id: AllocationId) -> String {
    cluster.get(id).placement().unwrap().shares[0].gpus[0].uuid.to_string()
}

fn listed(cluster: &Scenario) -> Vec<String> {
    cluster.node("n1").spec.gpus.iter().map(|gpu| gpu.uuid.to_string()).collect()
}

#[test]
fn a_renumbered_gpu_keeps_its_holder_and_the_other_stays_free() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let holder = cluster.job("-g1 -t10");
    let own = held(&cluster, holder);
    change(&mut cluster, |node| {
        node.spec.gpus.reverse();
        (0..).zip(&mut node.spec.gpus).for_each(|(index, gpu)| gpu.index = index);
    });
    let [next, last] = [(); 2].map(|()| cluster.job("-g1 -t20"));
    assert_eq!([holder, next, last].map(|id| cluster.state(id)), ["running", "running", "booked"]);
    assert_eq!([holder, next, last].map(|id| held(&cluster, id) == own), [true, false, true]);
}

#[test]
fn a_gpu_that_is_replaced_hands_its_bookings_to_the_new_one_and_leaves_the_list() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-g1 -t10 --begin 01:00");
    change(&mut cluster, |node| node.spec.gpus[0].uuid = "GPU-new".parse().unwrap());
    assert_eq!((held(&cluster, id).as_str(), cluster.start(id), cluster.causes(id)), ("GPU-new", minute(60), vec![]));
    assert_eq!(listed(&cluster), ["GPU-new"]);
}

#[test]
fn mig_instances_and_their_parent_are_never_in_service_together() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let whole = cluster.node("n1").spec.gpus[0].clone();
    let instance = |uuid: &str| Gpu { uuid: uuid.parse().unwrap(), parent: Some(whole.uuid.clone()), ..whole.clone() };
    let on_whole = cluster.job("-g1 -c1 -t10");
    change(&mut cluster, |node| node.spec.gpus = vec![instance("MIG-a"), instance("MIG-b")]);
    let on_instance = cluster.job("-g1 -c1 -t10");
    assert_eq!(cluster.state(on_instance), "queued");
    cluster.exit(on_whole, 0);
    assert_eq!(
        (cluster.state(on_instance), listed(&cluster)),
        ("running".into(), vec!["MIG-a".into(), "MIG-b".into()])
    );

    change(&mut cluster, |node| node.spec.gpus = vec![whole.clone()]);
    let again = cluster.job("-g1 -c1 -t10");
    assert_eq!(cluster.state(again), "queued");
    cluster.exit(on_instance, 0);
    assert_eq!(cluster.state(again), "running");
}

#[test]
fn a_node_with_a_fault_loses_its_bookings_and_takes_work_again_by_itself() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-g1 -t10 --begin 01:00");
    change(&mut cluster, |node| node.fault = Some("its spool is full".into()));
    assert_eq!((cluster.state(id).as_str(), cluster.causes(id)), ("queued", vec![ExceptionCause::LostHardware]));
    change(&mut cluster, |node| node.fault = None);
    assert_eq!(cluster.state(id), "booked");
}

#[test]
fn a_job_killed_for_memory_is_out_of_memory_even_if_its_shell_exits_well() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-t10");
    cluster.end(id, EndingCause::OutOfMemory, Some(0));
    assert_eq!(cluster.state(id), "out_of_memory");
}
