//! The store and the stored form. The services are tested through the real binary.

mod history;
mod limits;
mod parts;
mod records;
mod storage;

use std::sync::Arc;

use berth_ledger::*;
use berth_proto::v1;

pub use self::records::Replica;
use crate::state::{Decision, Proposer, State};

/// A node with one GPU, and as many reservations of it, one after another. Each is one proposal.
pub fn proposals(reservations: u64) -> Vec<Vec<u8>> {
    let (uuid, kind): (GpuUuid, GpuType) = ("GPU-0".parse().unwrap(), "h100".parse().unwrap());
    let hardware = v1::Hardware {
        name: "n1".into(),
        cores: vec![v1::Core { socket: 0, numa: None, cpus: vec![0] }],
        boards: 1,
        memory_mib: 1000,
        gpus: vec![v1::Gpu { uuid: uuid.to_string(), r#type: kind.to_string(), ..Default::default() }],
        ..Default::default()
    };
    let node = Node { spec: hardware.try_into().unwrap(), condition: NodeCondition::default() };
    let (limit, time) = (Span::from_secs(60), Time::from_millis(0));
    let reserve = |number: u64| {
        let resources = Resources { gpus: Some(Gpus { total: Some(1), ..Gpus::default() }), ..Resources::default() };
        let (user, name, key): (UserName, _, RequestKey) =
            ("ana".parse().unwrap(), "r".parse().unwrap(), number.to_string().parse().unwrap());
        let (id, request) = (
            AllocationId(number),
            Request { resources: resources.into(), limit, start: Start::Earliest, options: Default::default() },
        );
        let record = IdempotencyRecord {
            key: KeyDigest::of(&user, &key),
            digest: 7,
            allocation: Some(id),
            step: 0,
            step_tasks: Vec::new(),
        };
        let gpus = vec![HeldGpu { uuid: uuid.clone(), kind: kind.clone(), index: 0 }];
        let share = Share {
            node: node.spec.name.clone(),
            tasks: 1,
            cpus: 1,
            cores: BitSet::first_n(1),
            memory_mib: 1,
            gpus,
            task_groups: vec![],
            binding: Default::default(),
        };
        let window = Window::starting(time + Span::from_secs(number * 60), limit);
        let action = Action::Book(Arc::new(Placement {
            window,
            margin: Span::ZERO,
            shares: vec![share].into(),
            claims: Claims::default(),
            idled_gpus: Default::default(),
        }));
        let submission = Arc::new(Submission {
            kind: Kind::Reservation,
            user,
            name,
            key,
            request: Arc::new(request),
            by_operator: false,
            work_bytes: 0,
        });
        vec![
            Change::Submit { id, submission, placement: None },
            Change::Update { id, version: 1, action },
            Change::RecordKey(record),
        ]
    };
    let mut proposer = Proposer::after(&State::default(), 1);
    let entries = [vec![Change::PutNode(Arc::new(node.clone()))]].into_iter().chain((1..=reservations).map(reserve));
    entries
        .flat_map(|changes| proposer.pack([Decision { entry: Entry { time, changes }, work: None, action: None }]))
        .map(|proposal| proposal.bytes.into())
        .collect()
}

fn ids(state: &State) -> Vec<u64> {
    state.ledger.allocations_from(AllocationId(0)).map(|allocation| allocation.id.0).collect()
}
