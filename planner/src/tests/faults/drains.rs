//! A drain lasts until that very node or GPU is resumed.

use berth_ledger::Gpu;

use crate::NodeOperation;
use crate::tests::scenario::*;

fn drain(cluster: &mut Scenario, gpu: Option<&str>, reason: &str) {
    cluster.operate_on_node("n1", NodeOperation::Drain { gpu: gpu.map(Into::into), reason: reason.into() }).unwrap();
}

fn resume(cluster: &mut Scenario, gpu: Option<&str>) {
    cluster.operate_on_node("n1", NodeOperation::Resume { gpu: gpu.map(Into::into) }).unwrap();
}

fn drained(cluster: &Scenario) -> Vec<String> {
    cluster.node("n1").condition.gpu_drains.iter().map(|(gpu, reason)| format!("{gpu}: {reason}")).collect()
}

fn set_gpus(cluster: &mut Scenario, gpus: Vec<Gpu>) {
    cluster.inventories.get_mut("n1").unwrap().spec.gpus = gpus;
    cluster.settle();
}

#[test]
fn resuming_a_node_ends_neither_a_gpus_drain_nor_its_maintenance_window() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    drain(&mut cluster, Some("0"), "wrong sums");
    let order = NodeOperation::DrainFor { gpu: Some("1".into()), reason: "fan".into(), start: None, until: minute(60) };
    let window = cluster.operate_on_node("n1", order).unwrap()[0];
    drain(&mut cluster, None, "patching");
    resume(&mut cluster, None);
    let jobs = ["-t1", "-g1 -c1 -t600", "-g1 -c1 -t600"].map(|flags| cluster.job(flags));
    assert_eq!(cluster.states([window, jobs[0], jobs[1], jobs[2]]), ["running", "running", "booked", "booked"]);
    ["0", "1"].into_iter().for_each(|gpu| resume(&mut cluster, Some(gpu)));
    assert_eq!(cluster.states([window, jobs[1], jobs[2]]), ["completed", "running", "running"]);
}

#[test]
fn a_second_drain_adds_its_reason_once_and_within_a_bound() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    for gpu in [None, Some("0")] {
        ["wrong sums", "patching", "patching", "wrong sums"].into_iter().for_each(|why| drain(&mut cluster, gpu, why));
    }
    assert_eq!(cluster.node("n1").condition.drain.as_deref(), Some("wrong sums; patching"));
    assert!(drained(&cluster)[0].ends_with(": wrong sums; patching"));
    (0..500).for_each(|run| drain(&mut cluster, None, &format!("health check {run}")));
    let reason = cluster.node("n1").condition.drain.as_ref().unwrap();
    assert!(reason.starts_with("wrong sums") && reason.ends_with("check 499") && reason.len() < 4096);
}

#[test]
fn a_drain_outlasts_a_dead_node_a_failover_and_the_gpus_absence() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    drain(&mut cluster, Some("0"), "wrong sums");
    let (gpus, before) = (cluster.node("n1").spec.gpus.clone(), drained(&cluster));
    cluster.cut_off("n1");
    cluster.run_until(second(20));
    cluster.operate_on_node("n1", NodeOperation::DeclareDead).unwrap();
    cluster.outage_until(minute(1));
    cluster.reconnect("n1");
    set_gpus(&mut cluster, Vec::new());
    set_gpus(&mut cluster, gpus.clone());
    assert_eq!(drained(&cluster), before);
    set_gpus(&mut cluster, Vec::new());
    resume(&mut cluster, Some(gpus[0].uuid.as_str()));
    assert!(drained(&cluster).is_empty());
}

#[test]
fn a_drain_passes_to_mig_instances_and_back() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let whole = cluster.node("n1").spec.gpus[0].clone();
    let instance = |uuid: &str| Gpu { uuid: uuid.parse().unwrap(), parent: Some(whole.uuid.clone()), ..whole.clone() };
    drain(&mut cluster, Some("0"), "wrong sums");
    set_gpus(&mut cluster, vec![instance("MIG-a"), instance("MIG-b")]);
    assert_eq!(drained(&cluster), ["MIG-a: wrong sums", "MIG-b: wrong sums"]);
    resume(&mut cluster, Some("MIG-a"));
    assert_eq!(drained(&cluster), ["MIG-b: wrong sums"]);
    set_gpus(&mut cluster, vec![whole.clone()]);
    assert_eq!(drained(&cluster), [format!("{}: wrong sums", whole.uuid)]);
}
