//! What the ledger keeps up to date equals what it would build afresh, whatever is applied, refused or undone.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::claims::{graph, holding, nested, rack, ssd};
use super::*;

const NODES: [&str; 3] = ["a", "b", "c"];

/// Loads the ledger's records into a new one, the jobs before their reservations.
fn reloaded(ledger: &Ledger) -> Ledger {
    let nodes = ledger.fleet().nodes().map(|node| Node::clone(node)).collect();
    let (header, graph) = (ledger.header().clone(), Graph::clone(ledger.fleet().graph()));
    let mut loaded = Ledger::restore(StoredLedger { header, graph, nodes, ..StoredLedger::default() }).unwrap();
    for allocation in Vec::from_iter(ledger.allocations_from(AllocationId(0))).into_iter().rev() {
        loaded.restore_allocation(Allocation::clone(allocation)).unwrap();
    }
    loaded
}

/// All that a search or a check can read, without the numbers of classes and the order in which holds came.
fn describe(fleet: &Fleet, calendar: &Calendar) -> Vec<String> {
    let mut lines = vec![format!("{:?}", fleet.graph())];
    for node in fleet.nodes() {
        let (name, timeline) = (&node.spec.name, calendar.timeline(&node.spec.name).unwrap());
        let class = fleet.classes().find(|class| Some(class.id) == fleet.class_of(name)).unwrap();
        lines.push(format!("{node:?} among {}", class.size));
        lines.extend(timeline.holds().iter().map(|hold| format!("{name} {hold:?}")));
    }
    for need in [Need::Gpus(1), Need::WholeNode] {
        let classes = Vec::from_iter(fleet.classes().map(|class| (class.id, need)));
        lines.extend(calendar.openings(&classes, at(0), minutes(1)).map(|opening| format!("{need:?} {opening:?}")));
    }
    let group = rack().groups.remove(0).path;
    lines.extend(fleet.nodes_within(&group).map(|node| format!("{} in {group}", node.name)));
    lines.extend(calendar.all_claims().map(|claim| format!("{claim:?}")));
    lines.sort();
    lines
}

fn assert_equals_fresh(ledger: &Ledger) {
    let fresh = reloaded(ledger);
    for id in ledger.allocations_from(AllocationId(0)).map(|allocation| allocation.id) {
        let inside = |ledger: &Ledger| ledger.scope(Some(id)).map(|scope| describe(scope.fleet(), scope.calendar()));
        assert_eq!(inside(ledger), inside(&fresh));
    }
    let idle = |ledger: &Ledger| describe(&ledger.idle_cluster().fleet, &ledger.idle_cluster().calendar);
    assert_eq!(idle(ledger), idle(&fresh));
    assert_eq!(ledger.indexes.quota_usage, fresh.indexes.quota_usage);
    assert_eq!(ledger.indexes.inside_by_node, fresh.indexes.inside_by_node);
    assert!(ledger.insides.keys().eq(fresh.insides.keys()));
}

/// A reservation of half of the cores and one GPU, on both `a` and `b`.
fn reserve(transaction: &mut Transaction, start: i64, claims: Claims) -> Result<(), ApplyError> {
    let half = |name| {
        let one_core = holding(0, (name, 0), Claims::default()).shares[0].clone();
        Share { cores: BitSet::first_n(4), cpus: 4, memory_mib: 4000, gpus: share(name, 0, &[0]).gpus, ..one_core }
    };
    let id = transaction.ledger().header().next_id;
    transaction.apply(Change::Submit { id, submission: submission(Kind::Reservation, nested(0)), placement: None })?;
    transaction.update(id, book(Placement { claims, ..placement(start, [half("a"), half("b")]) }))
}

fn submit_job(transaction: &mut Transaction, within: Option<AllocationId>) -> Result<(), ApplyError> {
    let mut submission = submission(Kind::StreamedJob, nested(0));
    let options = &mut Arc::make_mut(&mut Arc::make_mut(&mut submission).request).options;
    (options.within, options.preemptible) = (within, within.is_none());
    transaction.apply(Change::Submit { id: transaction.ledger().header().next_id, submission, placement: None })
}

/// Many of these are refused, which must leave no trace either.
fn change(transaction: &mut Transaction, [kind, which, how]: [usize; 3]) -> Result<(), ApplyError> {
    let live = Vec::from_iter(transaction.ledger().allocations_from(AllocationId(0)).cloned());
    let pick = |is_wanted: &dyn Fn(&Allocation) -> bool| {
        let wanted = Vec::from_iter(live.iter().filter(|it| is_wanted(it)).map(|it| it.id));
        wanted.get(which % wanted.len().max(1)).copied().ok_or(ApplyError::UnknownAllocation(AllocationId(0)))
    };
    let reservation = pick(&|it| it.submission.kind == Kind::Reservation && it.placement().is_some());
    let (name, claims) =
        (NODES[how % 3], [Claims::default(), ssd(10, false), ssd(1, false), rack()][how / 3 % 4].clone());
    match kind {
        0 => reserve(transaction, 60 * (how as i64 % 2), claims),
        1..=3 => submit_job(transaction, reservation.ok().filter(|_| how % 5 > 0)),
        4..=7 => {
            let id = pick(&|it| it.phase == Phase::Queued)?;
            let mut placement = holding(0, (name, which as u32 % 8), claims);
            placement.window = Window::starting(at([0, 0, 20, 60][how / 12 % 4]), minutes(20));
            let gpus = share(name, 0, &[0, 1][how % 2..][..which % 2]).gpus;
            placement.shares = vec![Share { gpus, ..placement.shares[0].clone() }].into();
            transaction.update(id, book(placement))
        }
        8..=10 => transaction.update(pick(&|it| it.state() == State::Booked)?, Action::Start),
        11 => transaction.update(pick(&|it| it.is_live())?, done()),
        12 => transaction.update(pick(&|it| it.state() == State::Releasing)?, release(name)),
        13 => {
            let id = pick(&|it| it.state() == State::Booked)?;
            transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
            transaction.update(id, Action::DropPromise)
        }
        14 => transaction.update(pick(&|it| it.placement().is_some())?, Action::Extend { limit: minutes(61) }),
        15 => {
            let (old, new) = (uuid(name, which as u32 % 2), uuid(name, 1 - which as u32 % 2));
            transaction.update(reservation?, Action::SwapGpu { node: name.parse().unwrap(), old, new })
        }
        16 => transaction.apply(Change::SetGraph(graph(100 * (how as u64 % 3)))),
        17 => transaction.apply(Change::RemoveNode(name.parse().unwrap())),
        18 => {
            let header = transaction.ledger().header().clone();
            let running = transaction.ledger().live(pick(&|it| it.state() == State::Running)?)?;
            let later = AllocationRecord { version: running.version + 1, ..AllocationRecord::clone(running) };
            transaction.apply(Change::BeginEpoch { epoch: Epoch(header.epoch.0 + 1), next_id: header.next_id })?;
            transaction
                .apply(Change::Recover { allocation: Allocation::new(later).unwrap().into(), replaces_ended: None })
        }
        _ => {
            let mut node = node(name);
            node.spec.rack = "r0".parse().ok().filter(|_| which % 2 == 0);
            match which / 2 % 8 {
                0 => node.condition.silent = true,
                1 => node.spec.gpus.reverse(),
                2 => node.spec.reserved_cores = BitSet::first_n(1),
                3 => node.spec.reserved_cores = BitSet::first_n(4),
                _ => {}
            }
            transaction.apply(Change::PutNode(Arc::new(node)))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn what_is_kept_equals_what_is_built_afresh(steps in vec(([0..21_usize, 0..48, 0..48], 0..8_u8), 80)) {
        let mut ledger = TestLedger::new().ledger;
        let mut transaction = ledger.begin(at(0)).unwrap();
        transaction.apply(Change::SetGraph(graph(100))).unwrap();
        reserve(&mut transaction, 0, ssd(10, false)).unwrap();
        transaction.commit().unwrap();
        for (step, fate) in steps {
            let snapshot = ledger.clone();
            let mut transaction = ledger.begin(at(0)).unwrap();
            let is_accepted = change(&mut transaction, step).is_ok();
            // It is looked at only some of the time, so that changes also reach what has yet to be built.
            match fate {
                0 => {
                    assert_equals_fresh(transaction.ledger());
                    drop(transaction);
                }
                _ if is_accepted => drop(transaction.commit()),
                _ => drop(transaction),
            }
            if fate == 1 {
                assert_equals_fresh(&snapshot);
            }
            if fate <= 2 {
                assert_equals_fresh(&ledger);
            }
        }
    }
}

#[test]
fn a_reservation_has_its_inside_kept_only_while_it_has_a_job() {
    let mut ledger = TestLedger::new().ledger;
    let mut transaction = ledger.begin(at(0)).unwrap();
    reserve(&mut transaction, 0, Claims::default()).unwrap();
    assert!(transaction.ledger().insides.is_empty());
    submit_job(&mut transaction, Some(AllocationId(1))).unwrap();
    let address = || std::ptr::from_ref(transaction.ledger().scope(Some(AllocationId(1))).unwrap().calendar());
    assert!(transaction.ledger().insides.contains_key(&AllocationId(1)) && address() == address());
    transaction.update(AllocationId(2), done()).unwrap();
    assert!(transaction.ledger().insides.is_empty());
}
