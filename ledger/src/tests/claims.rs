//! G1 and G2 for pools and exclusive groups.

use super::*;

const SSD: &str = "/cluster0/r0/ssd0";
const RACK: &str = "/cluster0/r0";

/// Node `a` is in rack `r0`, which has a drive of this size.
pub(super) fn graph(size: u64) -> Arc<Graph> {
    let vertex = |path: &str, kind| Vertex::new(path.parse().unwrap(), kind, 0);
    let drive = (size > 0).then(|| Vertex { size, ..vertex(SSD, "ssd") });
    Graph::new([vertex("/cluster0", "cluster"), vertex(RACK, "rack")].into_iter().chain(drive).collect())
        .unwrap()
        .into()
}

fn racked(test: &mut TestLedger, name: &str) {
    test.put(name, |node| node.spec.rack = "r0".parse().ok()).unwrap();
}

fn racked_ledger() -> TestLedger {
    let mut test = TestLedger::new();
    racked(&mut test, "a");
    test.apply([Change::SetGraph(graph(100))]).unwrap();
    test
}

fn claim(path: &str, kind: &str, amount: u64, exclusive: bool) -> Claim {
    Claim { path: path.parse().unwrap(), kind: kind.parse().unwrap(), amount, exclusive }
}

pub(super) fn ssd(amount: u64, exclusive: bool) -> Claims {
    Claims { pools: vec![claim(SSD, "ssd", amount, exclusive)], groups: Vec::new() }
}

pub(super) fn rack() -> Claims {
    Claims { pools: Vec::new(), groups: vec![claim(RACK, "rack", 1, true)] }
}

/// A core, and so much of a drive.
pub(super) fn nested(ssd: u64) -> Resources {
    let branch = |(kind, count): (&str, u64)| {
        let (kind, count, (label, unit, with)) = (kind.parse().unwrap(), Count::exactly(count), Default::default());
        Branch { kind, count, exclusive: Some(true), label, unit, with }
    };
    let branches = [("core", 1), ("ssd", ssd)].into_iter().filter(|(_, count)| *count > 0).map(branch).collect();
    Resources { nested: Some(Arc::new(NestedRequest { branches, ..NestedRequest::default() })), ..Resources::default() }
}

pub(super) fn holding(start: i64, (node, core): (&str, u32), claims: Claims) -> Placement {
    let mut share = share(node, core, &[]);
    share.task_groups = vec![TaskGroup { command: 0, tasks: 1, cores: share.cores.clone(), gpus: BitSet::default() }];
    Placement { claims, ..placement(start, [share]) }
}

fn hold(test: &mut TestLedger, start: i64, core: (&str, u32), claims: Claims) -> Result<AllocationId, ApplyError> {
    let id = test.submit(Kind::StreamedJob, nested(0));
    test.update(id, [book(holding(start, core, claims))]).map(|_| id)
}

#[test]
fn a_pool_is_never_booked_past_its_size() {
    let mut test = racked_ledger();
    let first = hold(&mut test, 0, ("a", 0), ssd(60, false)).unwrap();
    assert_refused!(hold(&mut test, 59, ("a", 1), ssd(41, false)), ApplyError::AlreadyClaimed { holder, .. } if holder == first);
    hold(&mut test, 59, ("a", 1), ssd(40, false)).unwrap();
    hold(&mut test, 60, ("a", 2), ssd(60, false)).unwrap();
    assert_refused!(hold(&mut test, 600, ("a", 0), ssd(101, false)), ApplyError::UnknownPool { .. });
}

#[test]
fn an_exclusive_claim_on_a_pool_shares_it_with_nobody() {
    for (first, second) in [(true, false), (false, true), (true, true)] {
        let mut test = racked_ledger();
        hold(&mut test, 0, ("a", 0), ssd(1, first)).unwrap();
        assert_refused!(hold(&mut test, 30, ("b", 0), ssd(1, second)), ApplyError::AlreadyClaimed { .. });
        hold(&mut test, 60, ("b", 0), ssd(1, second)).unwrap();
    }
}

#[test]
fn a_placement_must_claim_as_much_as_was_asked_for() {
    let mut test = racked_ledger();
    let id = test.submit(Kind::StreamedJob, nested(50));
    let short = test.update(id, [book(holding(0, ("a", 0), ssd(49, true)))]);
    assert_refused!(
        short,
        ApplyError::InvalidPlacement { cause: InvalidPlacement::TooLittleOf { asked: 50, offered: 49, .. }, .. }
    );
    test.update(id, [book(holding(0, ("a", 0), ssd(50, true)))]).unwrap();
}

#[test]
fn a_rack_held_whole_keeps_out_its_nodes_its_pools_and_nodes_that_join_it() {
    let mut test = racked_ledger();
    let holder = hold(&mut test, 0, ("a", 0), rack()).unwrap();
    racked(&mut test, "c");
    for node in ["a", "c"] {
        assert_refused!(test.book(30, share(node, 5, &[])), ApplyError::CoreAlreadyBooked { holder: it, .. } if it == holder);
    }
    assert_refused!(hold(&mut test, 30, ("b", 0), ssd(1, false)), ApplyError::AlreadyClaimed { .. });
    assert_refused!(hold(&mut test, 30, ("b", 0), rack()), ApplyError::AlreadyClaimed { .. });
    test.book(30, share("b", 0, &[])).unwrap();
    test.book(60, share("a", 0, &[])).unwrap();

    test.update(holder, [done()]).unwrap();
    test.book(0, share("c", 5, &[0])).unwrap();
}

#[test]
fn a_rack_in_use_cannot_be_claimed() {
    let mut test = racked_ledger();
    test.book(0, share("a", 7, &[])).unwrap();
    hold(&mut test, 120, ("b", 0), ssd(1, false)).unwrap();
    for start in [30, 150] {
        assert_refused!(hold(&mut test, start, ("a", 0), rack()), ApplyError::AlreadyClaimed { .. });
    }
    hold(&mut test, 60, ("a", 0), rack()).unwrap();
}

#[test]
fn the_next_holder_of_a_pool_starts_only_after_the_release() {
    let mut test = racked_ledger();
    let first = hold(&mut test, 0, ("a", 0), ssd(100, false)).unwrap();
    let second = hold(&mut test, 60, ("b", 0), ssd(100, false)).unwrap();
    test.update(first, [Action::Start]).unwrap();
    test.now = at(60);
    assert_refused!(test.update(second, [Action::Start]), ApplyError::AlreadyClaimed { .. });
    test.update(first, [done(), release("a")]).unwrap();
    test.update(second, [Action::Start]).unwrap();
}

#[test]
fn a_refused_entry_leaves_no_claim_and_no_graph() {
    let mut test = racked_ledger();
    let id = test.submit(Kind::StreamedJob, nested(0));
    let claims = Claims { groups: rack().groups, ..ssd(200, true) };
    let update = |version, action| Change::Update { id, version, action };
    let version = test.ledger.live(id).unwrap().version;
    let changes =
        [Change::SetGraph(graph(200)), update(version, book(holding(0, ("a", 0), claims))), update(99, done())];
    assert_refused!(test.apply(changes), ApplyError::StaleVersion { .. });
    assert_eq!((test.ledger.fleet().graph(), test.ledger.calendar().all_claims().count()), (&graph(100), 0));
}

#[test]
fn a_claimed_pool_may_grow_but_not_shrink_or_go() {
    let mut test = racked_ledger();
    let holder = hold(&mut test, 0, ("a", 0), ssd(10, false)).unwrap();
    for size in [0, 99] {
        assert_refused!(test.apply([Change::SetGraph(graph(size))]), ApplyError::StillClaimed { .. });
    }
    test.apply([Change::SetGraph(graph(101))]).unwrap();
    test.update(holder, [done()]).unwrap();
    test.apply([Change::SetGraph(graph(0))]).unwrap();
}

fn restore(test: &TestLedger, records: &[AllocationRecord]) -> Result<Ledger, ApplyError> {
    let nodes = test.ledger.fleet().nodes().map(|node| (**node).clone());
    let mut allocations = records.iter().map(|record| Allocation::new(record.clone()).unwrap());
    let (header, graph) = (test.ledger.header().clone(), (*graph(100)).clone());
    let mut ledger =
        Ledger::restore(StoredLedger { header, graph, nodes: nodes.collect(), ..StoredLedger::default() })?;
    allocations.try_for_each(|allocation| ledger.restore_allocation(allocation)).map(|()| ledger)
}

fn booked(id: u64, core: (&str, u32), claims: Claims) -> AllocationRecord {
    let queued = AllocationRecord::queued(AllocationId(id), submission(Kind::StreamedJob, nested(0)), at(0));
    let (phase, promise) = (Phase::Booked(Arc::new(holding(0, core, claims))), Some(Promise::StartBy(at(0))));
    AllocationRecord { phase, promise, ..queued }
}

#[test]
fn a_restored_ledger_keeps_its_claims() {
    let mut test = racked_ledger();
    let holder = hold(&mut test, 0, ("a", 0), rack()).unwrap();
    test.ledger = restore(&test, &[AllocationRecord::clone(test.ledger.live(holder).unwrap())]).unwrap();
    assert_refused!(test.book(30, share("a", 5, &[])), ApplyError::CoreAlreadyBooked { .. });
    assert_refused!(hold(&mut test, 30, ("b", 0), ssd(1, false)), ApplyError::AlreadyClaimed { .. });
}

#[test]
fn the_audit_finds_claims_that_overlap_and_a_restore_refuses_an_overbooked_pool() {
    let test = racked_ledger();
    let violations = |records: &[AllocationRecord]| crate::audit::audit(test.ledger.fleet(), records).violations.len();
    for (one, other, is_sound) in [
        (ssd(60, false), ssd(40, false), true),
        (ssd(60, false), ssd(41, false), false),
        (ssd(1, true), ssd(1, false), false),
    ] {
        let records = [booked(1, ("a", 0), one), booked(2, ("b", 0), other)];
        assert_eq!((violations(&records) == 0, restore(&test, &records).is_ok()), (is_sound, is_sound));
    }
    assert_eq!(violations(&[booked(1, ("a", 0), rack()), booked(2, ("a", 1), Claims::default())]), 1);
    assert_eq!(violations(&[booked(1, ("a", 0), rack()), booked(2, ("b", 1), ssd(1, false))]), 1);
}
