//! Another release may have had looser limits. What it admitted must apply and load here.

use std::sync::Arc;

use berth_ledger::*;
use berth_proto::v1;

use super::proposals;
use super::records::Replica;
use crate::sessions::core;
use crate::state::State;

fn long<N: Name>() -> N {
    N::from_stored(&"x".repeat(2000)).unwrap()
}

fn labels<C: FromIterator<Label>>() -> C {
    (0..300).map(|number| format!("p{number}").parse().unwrap()).chain([long()]).collect()
}

#[test]
fn what_is_past_todays_limits_applies_and_loads_and_is_not_admitted() {
    let mut replica = Replica::with(&proposals(1));
    let mut node = Node::clone(replica.state.ledger.fleet().node("n1").unwrap());
    (node.spec.name, node.spec.partitions, node.spec.memory_mib) = (long(), labels(), 1 << 40);
    node.spec.gpus.clear();
    let inventory = v1::Inventory { hardware: Some((&node.spec).into()), ..Default::default() };
    assert!(core::parse_inventory(&node.spec.name, 1, inventory).is_err());

    let sharing =
        Arc::new(SharingPolicy { accounts: [(long(), Account::default())].into(), ..SharingPolicy::default() });
    let policy = Policy { handover: Span::from_days(1), sharing, ..Policy::default() }.with_changed_keys_set();
    let root = VertexPath::from_stored(&format!("/{}", "x".repeat(2000))).unwrap();
    let graph = Graph::from_stored(vec![Vertex { size: u64::MAX, ..Vertex::new(root, "cluster", 0) }]).unwrap();
    let layout = TaskLayout { overcommit: true, ..TaskLayout::default() };
    let crowded = Resources { partitions: labels(), tasks: Some(20_000_000), layout, ..Resources::default() };
    let wide = Resources { nodes: Some(NodeRange { min: 200_000, max: 200_000 }), ..Resources::default() };
    assert!(policy.validate().is_err() && graph.validate().is_err());
    assert!(crowded.validate().is_err() && wide.validate().is_err());

    let (id, limit) = (AllocationId(2), Span::from_secs(60));
    let submit = |id, resources| {
        let options = JobOptions { account: Some(long()), comment: "x".repeat(2000), ..JobOptions::default() };
        let request = Arc::new(Request { resources: Arc::new(resources), limit, start: Start::Earliest, options });
        let logs = LogPaths { directory: "/".into(), stdout: "x".repeat(5000), stderr: None, append: false };
        let submission = Submission {
            kind: Kind::BatchJob(logs.into()),
            user: long(),
            name: long(),
            key: long(),
            request,
            by_operator: false,
            work_bytes: 0,
        };
        Change::Submit { id, submission: submission.into(), placement: None }
    };
    let booked = &replica.state.ledger.live(AllocationId(1)).unwrap().placement().unwrap().shares[0];
    let shares = vec![Share { node: long(), tasks: 20_000_000, gpus: Vec::new(), ..booked.clone() }].into();
    let (window, now) = (Window::starting(Time::from_millis(1), limit), 1);
    let book = Action::Book(
        Placement { window, margin: Span::ZERO, shares, claims: Claims::default(), idled_gpus: Default::default() }
            .into(),
    );
    let steps =
        std::iter::repeat_n(Action::AddStep { tasks: vec![(long(), 1)], shares: Vec::new(), work_bytes: 0 }, 300);
    let updates = (1..).zip([book, Action::Start].into_iter().chain(steps));
    let updates = updates.map(|(version, action)| Change::Update { id, version, action });
    let fleet = [
        Change::PutNode(node.clone().into()),
        Change::SetPolicy(policy.clone()),
        Change::SetGraph(graph.clone().into()),
    ];
    for change in fleet.into_iter().chain([submit(id, crowded), submit(AllocationId(3), wide)]).chain(updates) {
        replica.change(now, change);
    }

    let loaded = State::load(&replica.tables).unwrap().ledger;
    assert_eq!((loaded.policy(), &**loaded.fleet().graph()), (&policy, &graph));
    assert_eq!(**loaded.fleet().node(node.spec.name.as_str()).unwrap(), node);
    assert!(loaded.allocations_from(id).eq(replica.state.ledger.allocations_from(id)));
    assert_eq!(loaded.live(id).unwrap().run().unwrap().steps.len(), 300);
}
