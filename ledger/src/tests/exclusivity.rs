//! G1.

use super::*;

#[test]
fn a_gpu_cannot_be_in_two_overlapping_windows() {
    let mut books = Books::new();
    let first = books.book(60, share("a", 0, &[0])).unwrap();
    for start in [1, 59, 60, 119] {
        let expected = ApplyError::GpuAlreadyBooked { node: "a".parse().unwrap(), gpu: uuid("a", 0), holder: first };
        assert_eq!(books.book(start, share("a", 1, &[1, 0])), Err(expected));
    }
    books.book(60, share("a", 1, &[1])).unwrap();
}

#[test]
fn windows_that_only_touch_do_not_overlap() {
    let mut books = Books::new();
    for start in [60, 0, 120] {
        books.book(start, share("a", 0, &[0])).unwrap();
    }
}

#[test]
fn a_core_cannot_be_in_two_overlapping_windows() {
    let mut books = Books::new();
    books.book(0, share("a", 3, &[])).unwrap();
    assert_refused!(books.book(30, share("a", 3, &[])), ApplyError::CoreAlreadyBooked { core: 3, .. });
    books.book(30, share("b", 3, &[])).unwrap();
}

#[test]
fn memory_is_counted_at_its_fullest_instant() {
    let mut books = Books::new();
    let with = |core, memory_mib| Share { memory_mib, ..share("a", core, &[]) };
    books.book(0, with(0, 5000)).unwrap();
    books.book(60, with(1, 5000)).unwrap();
    assert_refused!(books.book(30, with(2, 3001)), ApplyError::MemoryOverbooked { free_mib: 3000, .. });
    books.book(30, with(2, 3000)).unwrap();
}

#[test]
fn the_next_holder_starts_only_after_the_node_confirms_the_release() {
    let mut books = Books::new();
    let first = books.run(share("a", 0, &[0]));
    let next = books.book(60, share("a", 1, &[0])).unwrap();
    books.now = at(60);
    books.update(first, [done()]).unwrap();
    assert_refused!(books.update(next, [Action::Start]), ApplyError::GpuAlreadyBooked { holder, .. } if holder == first);
    books.update(first, [release("a")]).unwrap();
    books.update(next, [Action::Start]).unwrap();
}

#[test]
fn devices_not_released_by_the_end_of_their_window_cannot_be_booked_for_any_time() {
    let mut books = Books::new();
    books.run(share("a", 0, &[0]));
    books.now = at(61);
    assert_refused!(books.book(9999, share("a", 1, &[0])), ApplyError::GpuAlreadyBooked { .. });
}

#[test]
fn release_is_per_node() {
    let mut books = Books::new();
    let id = books.submit(Kind::StreamedJob, gpus(2));
    let both = placement(0, [share("a", 0, &[0]), share("b", 0, &[0])]);
    books.update(id, [book(both), Action::Start, done(), release("a")]).unwrap();
    books.book(0, share("a", 0, &[0])).unwrap();
    assert_refused!(books.book(0, share("b", 0, &[0])), ApplyError::GpuAlreadyBooked { .. });
}

#[test]
fn a_gpu_goes_by_its_uuid_when_a_reboot_renumbers_it() {
    let mut books = Books::new();
    books.book(0, share("a", 0, &[0])).unwrap();
    books.put("a", |node| node.spec.gpus.reverse()).unwrap();
    assert_refused!(books.book(0, share("a", 1, &[0])), ApplyError::GpuAlreadyBooked { .. });
    books.book(0, share("a", 1, &[1])).unwrap();
}

#[test]
fn a_gpu_that_moves_to_another_node_is_not_booked_again_there() {
    let mut books = Books::new();
    books.book(0, share("a", 0, &[0])).unwrap();
    assert_refused!(books.put("a", |node| drop(node.spec.gpus.remove(0))), ApplyError::GpuStillHeld { .. });
    books.put("b", |node| node.spec.gpus[0].uuid = uuid("a", 0)).unwrap();
    let moved = Share { gpus: share("a", 0, &[0]).gpus, ..share("b", 0, &[]) };
    assert_refused!(books.book(0, moved), ApplyError::DoesNotFit(FitError::GpuOutOfService { .. }));
    books.book(0, share("b", 1, &[1])).unwrap();
}

#[test]
fn an_entry_is_refused_whole() {
    let mut books = Books::new();
    let ids = [1, 2].map(AllocationId);
    let changes = ids.into_iter().flat_map(|id| {
        let action = book(placement(0, [share("c", id.0 as u32, &[0])]));
        [
            Change::Submit { id, submission: submission(Kind::StreamedJob, gpus(1)) },
            Change::Update { id, version: 1, action },
        ]
    });
    let changes: Vec<_> = [Change::PutNode(Arc::new(node("c")))].into_iter().chain(changes).collect();
    assert_refused!(books.apply(changes), ApplyError::GpuAlreadyBooked { .. });
    assert!(books.ledger.fleet().node("c").is_none() && books.ledger.allocation(ids[0]).is_none());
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
