//! A job with more nodes than a run has, so that each node stores only its own share of it.

use berth_controller::exchange::{self, Assignments};
use berth_controller::state::MemoryTables;
use berth_ledger::{Header, Kind, Ledger, NodeRange, Parts, Resources, State, Time, Wish};
use berth_planner::{Draft, Inventory, Moment, Scheduler, Timers, Write};
use berth_proto::v1;

use crate::clocks::FIRST_UTC;
use crate::node::Node;

const NODES: u32 = 200;

#[test]
fn a_forgotten_wide_job_is_put_together_from_all_of_its_nodes() {
    let lead = |ledger| Scheduler::take_over(ledger, Moment::exact(Time::from_millis(FIRST_UTC)), Timers::default(), 0);
    let mut dice = fastrand::Rng::with_seed(0);
    let specs = Vec::from_iter((0..NODES as usize).map(|number| Node::new(number, &mut dice).spec));
    let mut lost = lead(Ledger::default());
    specs.iter().for_each(|spec| lost.connect(Inventory::of(spec.clone()), Vec::new()).unwrap());
    let header = Header { restored: true, ..lost.ledger().header().clone() };
    let nodes = lost.ledger().fleet().nodes().map(|node| berth_ledger::Node::clone(node)).collect();
    let backup = Ledger::restore(Parts { header, nodes, ..Parts::default() }).unwrap();

    let resources = Resources { nodes: Some(NodeRange { min: NODES, max: NODES }), ..Resources::default() };
    let draft =
        Draft { kind: Kind::StreamedJob, name: "wide".parse().unwrap(), wish: Wish { resources, ..Wish::default() } };
    let write = Write { user: "ada".parse().unwrap(), is_operator: true, key: "wide".parse().unwrap(), digest: 0 };
    let id = lost.create(&write, draft).unwrap().allocation.unwrap();

    let mut restored = lead(backup);
    for spec in specs {
        assert!(restored.ledger().allocation(id).is_none());
        let name = spec.name.clone();
        let assignments = Assignments::for_node(lost.ledger(), &MemoryTables::new(), &name, &v1::Report::default());
        let order = assignments.unwrap().orders(lost.ledger().header().epoch, 1, lost.now()).assignments.remove(0);
        let v1::Assignment { id, share, end_ms, record, .. } = order;
        let attempts = vec![v1::AttemptReport { id, share, end_ms, record, ..Default::default() }];
        let attempts = exchange::attempts(&v1::Report { attempts, ..Default::default() }).unwrap();
        let epoch = restored.ledger().header().epoch;
        restored.connect(Inventory::of(spec), attempts).unwrap();
        restored.note_results(&name, Some(epoch), Vec::new());
        restored.settle();
    }
    let recovered = restored.ledger().allocation(id).unwrap();
    assert_eq!(
        (recovered.state(), recovered.placement()),
        (State::Running, lost.ledger().allocation(id).unwrap().placement())
    );
    assert!(restored.ledger().fleet().nodes().all(|node| node.condition.strays == Default::default()));
}
