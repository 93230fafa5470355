//! G1: no device is booked twice.

use super::*;

#[test]
fn a_gpu_cannot_be_in_two_overlapping_windows() {
    let mut test = TestLedger::new();
    let first = test.book(60, share("a", 0, &[0])).unwrap();
    for start in [1, 59, 60, 119] {
        let expected = ApplyError::GpuAlreadyBooked { node: "a".parse().unwrap(), gpu: uuid("a", 0), holder: first };
        assert_eq!(test.book(start, share("a", 1, &[1, 0])), Err(expected));
    }
    test.book(60, share("a", 1, &[1])).unwrap();
}

#[test]
fn windows_that_only_touch_do_not_overlap() {
    let mut test = TestLedger::new();
    for start in [60, 0, 120] {
        test.book(start, share("a", 0, &[0])).unwrap();
    }
}

#[test]
fn a_core_cannot_be_in_two_overlapping_windows() {
    let mut test = TestLedger::new();
    test.book(0, share("a", 3, &[])).unwrap();
    assert_refused!(test.book(30, share("a", 3, &[])), ApplyError::CoreAlreadyBooked { core: 3, .. });
    test.book(30, share("b", 3, &[])).unwrap();
}

#[test]
fn memory_is_counted_at_its_fullest_instant() {
    let mut test = TestLedger::new();
    let with = |core, memory_mib| Share { memory_mib, ..share("a", core, &[]) };
    test.book(0, with(0, 5000)).unwrap();
    test.book(60, with(1, 5000)).unwrap();
    assert_refused!(test.book(30, with(2, 3001)), ApplyError::MemoryOverbooked { free_mib: 3000, .. });
    test.book(30, with(2, 3000)).unwrap();
}

#[test]
fn the_next_holder_starts_only_after_the_node_confirms_the_release() {
    let mut test = TestLedger::new();
    let first = test.run(share("a", 0, &[0]));
    let next = test.book(60, share("a", 1, &[0])).unwrap();
    test.now = at(60);
    test.update(first, [done()]).unwrap();
    assert_refused!(test.update(next, [Action::Start]), ApplyError::GpuAlreadyBooked { holder, .. } if holder == first);
    test.update(first, [release("a")]).unwrap();
    test.update(next, [Action::Start]).unwrap();
}

#[test]
fn devices_not_released_by_the_end_of_their_window_cannot_be_booked_for_any_time() {
    let mut test = TestLedger::new();
    test.run(share("a", 0, &[0]));
    test.now = at(61);
    assert_refused!(test.book(9999, share("a", 1, &[0])), ApplyError::GpuAlreadyBooked { .. });
}

#[test]
fn release_is_per_node() {
    let mut test = TestLedger::new();
    let id = test.submit(Kind::StreamedJob, gpus(2));
    let both = placement(0, [share("a", 0, &[0]), share("b", 0, &[0])]);
    test.update(id, [book(both), Action::Start, done(), release("a")]).unwrap();
    test.book(0, share("a", 0, &[0])).unwrap();
    assert_refused!(test.book(0, share("b", 0, &[0])), ApplyError::GpuAlreadyBooked { .. });
}

#[test]
fn a_gpu_goes_by_its_uuid_when_a_reboot_renumbers_it() {
    let mut test = TestLedger::new();
    test.book(0, share("a", 0, &[0])).unwrap();
    test.put("a", |node| node.spec.gpus.reverse()).unwrap();
    assert_refused!(test.book(0, share("a", 1, &[0])), ApplyError::GpuAlreadyBooked { .. });
    test.book(0, share("a", 1, &[1])).unwrap();
}

#[test]
fn a_gpu_that_moves_to_another_node_is_not_booked_again_there() {
    let mut test = TestLedger::new();
    test.book(0, share("a", 0, &[0])).unwrap();
    assert_refused!(test.put("a", |node| drop(node.spec.gpus.remove(0))), ApplyError::GpuStillHeld { .. });
    test.put("b", |node| node.spec.gpus[0].uuid = uuid("a", 0)).unwrap();
    let moved = Share { gpus: share("a", 0, &[0]).gpus, ..share("b", 0, &[]) };
    assert_refused!(test.book(0, moved), ApplyError::DoesNotFit(FitError::GpuOutOfService { .. }));
    test.book(0, share("b", 1, &[1])).unwrap();
}

#[test]
fn an_entry_is_refused_whole() {
    let mut test = TestLedger::new();
    let ids = [1, 2].map(AllocationId);
    let changes = ids.into_iter().flat_map(|id| {
        let action = book(placement(0, [share("c", id.0 as u32, &[0])]));
        [
            Change::Submit { id, submission: submission(Kind::StreamedJob, gpus(1)), placement: None },
            Change::Update { id, version: 1, action },
        ]
    });
    let changes: Vec<_> = [Change::PutNode(Arc::new(node("c")))].into_iter().chain(changes).collect();
    assert_refused!(test.apply(changes), ApplyError::GpuAlreadyBooked { .. });
    assert!(test.ledger.fleet().node("c").is_none() && test.ledger.allocation(ids[0]).is_none());
}

#[test]
fn stored_allocations_that_share_a_gpu_do_not_load() {
    let booked = |id: u64| {
        let queued = AllocationRecord::queued(AllocationId(id), submission(Kind::StreamedJob, gpus(1)), at(0));
        let phase = Phase::Booked(Arc::new(placement(0, [share("a", id as u32, &[0])])));
        Allocation::new(AllocationRecord { phase, ..queued }).unwrap()
    };
    let mut ledger = Ledger::restore(StoredLedger { nodes: vec![node("a")], ..StoredLedger::default() }).unwrap();
    ledger.restore_allocation(booked(1)).unwrap();
    assert_refused!(ledger.restore_allocation(booked(2)), ApplyError::GpuAlreadyBooked { .. });
}

#[test]
fn a_submit_with_a_placement_is_checked_and_kept_like_a_submit_and_a_booking() {
    let (mut apart, mut together) = (TestLedger::new(), TestLedger::new());
    let submit = |test: &mut TestLedger, share| {
        let Action::Book(placement) = book(placement(0, [share])) else { unreachable!() };
        let (id, submission) = (test.ledger.header().next_id, submission(Kind::StreamedJob, gpus(1)));
        test.apply([Change::Submit { id, submission, placement: Some(placement) }]).map(drop)
    };
    apart.book(0, share("a", 0, &[0])).unwrap();
    submit(&mut together, share("a", 0, &[0])).unwrap();
    assert_eq!(together.contents(), apart.contents());

    assert!(matches!(submit(&mut together, share("a", 1, &[0])), Err(ApplyError::GpuAlreadyBooked { .. })));
    assert!(matches!(submit(&mut together, share("a", 1, &[])), Err(ApplyError::InvalidPlacement { .. })));
}
