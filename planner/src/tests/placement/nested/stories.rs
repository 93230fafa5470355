//! What nested requests are given, and how they share a fleet with flat ones.

use std::cell::Cell;

use berth_ledger::{Change, Ledger, Node, NodeCondition, Time};

use super::*;
use crate::tests::scenario::{fleet, minute};
use crate::{PlanContext, Search};

/// Two racks of two nodes with two GPUs each, a drive of 100 in each rack, and 3 licences.
fn racks() -> Scenario {
    let rack = |names, rack| {
        format!("{}rack = '{rack}'\n[[pools]]\ntype = 'ssd'\nrack = '{rack}'\nsize = 100\n", fleet(names, 2))
    };
    Scenario::new(&(rack("a[1-2]", "r0") + &rack("b[1-2]", "r1") + "[[pools]]\ntype = 'licence'\nsize = 3\n"))
}

fn reserve(cluster: &mut Scenario, resources: &[String]) -> AllocationId {
    create(cluster, nested(resources, "-t60", None)).unwrap()
}

fn one_core() -> String {
    with("slot 1", &[leaf("core 1")])
}

fn pools(cluster: &Scenario, id: AllocationId) -> Vec<(String, u64)> {
    let claims = &cluster.get(id).placement().unwrap().claims;
    claims.pools.iter().map(|claim| (claim.path.to_string(), claim.amount)).collect()
}

#[test]
fn a_shared_slot_holds_a_drive_and_one_core_and_leaves_the_node_to_others() {
    let mut cluster = racks();
    let asked = [with("slot:outer 1 s", &[leaf("ssd 1 x"), with("node 1", &[one_core()])])];
    let holder = reserve(&mut cluster, &asked);
    assert_eq!(
        (cluster.layout(holder), pools(&cluster, holder)),
        ("a1:1t:0".into(), vec![("/cluster0/r0/ssd0".into(), 100)])
    );
    let beside = cluster.reserve("-w a1 -c7 --gpus=2");
    assert_eq!(cluster.layout(beside), "a1:1t:1-7:g0-1");

    let [second, third] = [(); 2].map(|()| reserve(&mut cluster, &asked));
    assert_eq!(pools(&cluster, second), [("/cluster0/r1/ssd0".into(), 100)]);
    assert_eq!([beside, second, third].map(|id| cluster.start(id)), [0, 0, 60].map(minute));
}

#[test]
fn jobs_draw_amounts_from_a_pool_until_it_is_used_up() {
    let mut cluster = racks();
    let licensed = |count: u32| [with("slot:licences 1", &[leaf(&format!("licence {count} s"))]), one_core()];
    let ids = [2, 2, 1].map(|count| reserve(&mut cluster, &licensed(count)));
    assert_eq!(ids.map(|id| cluster.start(id)), [0, 60, 0].map(minute));
    assert_eq!(cluster.explain(ids[1]).blocked_by, [ids[0], ids[2]]);
    let refusal = create(&mut cluster, nested(&licensed(4), "-t60", None)).unwrap_err().to_string();
    assert!(refusal.contains("at most 3 of the 4 licence"), "{refusal}");
}

#[test]
fn a_rack_held_whole_and_flat_jobs_keep_clear_of_each_other() {
    let mut cluster = racks();
    cluster.reserve("-w a2 -t30");
    let whole = [with("slot 1", &[leaf("rack 1")])];
    let [first, second] = [(); 2].map(|()| reserve(&mut cluster, &whole));
    assert_eq!(cluster.layout(first), "b1:1t:0-7:g0-1 b2:0t:0-7:g0-1");
    let flat = cluster.reserve("-w a1 -t45");
    assert_eq!([first, second, flat].map(|id| cluster.start(id)), [0, 30, 90].map(minute));
}

#[test]
fn the_first_policy_leaves_a_rack_only_once_a_node_itself_is_taken_there() {
    let racks_of = |resources: [&String; 3]| {
        let mut cluster = racks();
        resources.map(|resource| {
            let draft = nested(std::slice::from_ref(resource), "-t60", Some(MatchPolicy::First));
            let id = create(&mut cluster, draft).unwrap();
            cluster.layout(id).remove(0)
        })
    };
    let in_a_rack = |resource: String| with("rack 1", &[resource]);
    let all_cores = in_a_rack(with("node 1", &[with("slot 1", &[leaf("core 8")])]));
    let (node, core) = (in_a_rack(with("slot 1", &[leaf("node 1")])), in_a_rack(with("node 1", &[one_core()])));
    assert_eq!(racks_of([&all_cores, &core, &core]), ['b', 'a', 'b']);
    assert_eq!(racks_of([&node, &core, &core]), ['b', 'a', 'a']);
}

#[test]
fn a_range_gets_the_largest_count_that_fits() {
    let mut cluster = racks();
    cluster.reserve("-w a1");
    let id = reserve(&mut cluster, &[with("slot 1-4:2:*", &[leaf("node 1")])]);
    assert_eq!((cluster.start(id), cluster.get(id).placement().unwrap().shares.len()), (minute(0), 2));
}

#[test]
fn a_request_that_can_never_fit_says_what_each_count_ruled_out() {
    let mut cluster = racks();
    let mut refusal =
        |resources: String| create(&mut cluster, nested(&[resources], "-t60", None)).unwrap_err().to_string();
    let text = refusal(with("node 1", &[with("slot 1", &[leaf("gpu 3")])]));
    let why = ": 4 nodes have at most 2 of the 3 gpu asked for; it would fit as node[1] > slot[1] > gpu[2]";
    assert!(text.ends_with(why), "{text}");
    let text = refusal(with("node 9", &[with("slot 1", &[leaf("core 2"), leaf("gpu 3")])]));
    assert!(text.ends_with("it would fit as node[4] > slot[1] > (core[2], gpu[2])"), "{text}");
    let text = refusal(with("slot 1", &[leaf("fpga 1")]));
    assert!(text.contains("fpga") && text.contains("licence"), "{text}");
}

#[test]
fn a_slot_that_no_node_can_make_names_the_member_that_is_missing() {
    let asked = nested(&[with("slot 1", &[leaf("core 1"), leaf("gpu 1")])], "-t60", None);
    let text = create(&mut Scenario::new(&fleet("n[1-3]", 0)), asked).unwrap_err().to_string();
    assert!(text.contains("3 nodes have no gpu"), "{text}");
}

#[test]
fn slots_get_linked_gpus_and_the_cores_near_them() {
    let gpus = "gpus = [{ type = 'h100', count = 2, cores = '0-3' }, { type = 'h100', count = 2, cores = '4-7' }]\n";
    let links = "links = [{ gpus = '0-1', link = 'NV4' }, { gpus = '2-3', link = 'NV4' }]\n";
    let mut cluster = Scenario::new(&(fleet("n1", 0) + gpus + links));
    let first = reserve(&mut cluster, &[with("slot 1", &[leaf("core 1"), leaf("gpu 1")])]);
    let pair = reserve(&mut cluster, &[with("slot 2", &[leaf("core 2"), leaf("gpu 1")])]);
    assert_eq!([first, pair].map(|id| cluster.layout(id)), ["n1:1t:0:g0", "n1:2t:4-7:g2-3"]);
}

#[test]
fn a_plain_jobspec_looks_at_few_of_ten_thousand_nodes() {
    let (mut ledger, now) = (Ledger::default(), minute(0));
    let mut transaction = ledger.begin(now).unwrap();
    for spec in berth_formats::fleet::parse(&(fleet("cpu[1-5000]", 0) + &fleet("gpu[1-5000]", 8))).unwrap().nodes() {
        transaction.apply(Change::PutNode(Arc::new(Node { spec, condition: NodeCondition::default() }))).unwrap();
    }
    transaction.commit().unwrap();
    let task = |count: u32| with(&format!("slot {count}"), &[leaf("core 1"), leaf("gpu 1")]);
    for (resources, nodes) in [(one_core(), 1), (task(1), 1), (task(32), 4), (with("node 100", &[task(8)]), 100)] {
        let request = nested(&[resources], "-t60", None).spec.resolve(ledger.policy(), now).unwrap();
        let looks = Cell::new(0);
        let count = |_: &Node| looks.replace(looks.get() + 1) < usize::MAX;
        let search = Search::new(PlanContext::of(&ledger, now), &Kind::Reservation, &request).unwrap();
        assert_eq!(search.earliest(Time::MAX, &count).unwrap().shares.len(), nodes);
        assert!(looks.get() <= 4 * nodes, "{} looks for {nodes} nodes", looks.get());
    }
}

#[test]
fn a_nested_request_takes_the_idle_node_and_the_one_with_the_fewest_preemptible_jobs() {
    let mut cluster = racks();
    let fillers = ["-g1 -w a1", "-g1 -w a1", "-g1 -w a2", "-g1 -w a2", "--gpus 2 -w b1"]
        .map(|flags| cluster.job(&format!("--preemptible -t600 {flags}")));
    reserve(&mut cluster, &[with("node 2", &[with("slot 1", &[leaf("core 1"), leaf("gpu 2")])])]);
    assert_eq!(fillers.map(|id| cluster.get(id).is_cut_short()), [false, false, false, false, true]);
}
