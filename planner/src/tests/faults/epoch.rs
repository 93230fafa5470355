//! The first entries after a restore.

use berth_ledger::*;

use crate::tests::scenario::*;
use crate::{ClockSample, LivenessTimeouts, Scheduler};

fn take_over(ledger: &Ledger) -> Vec<Entry> {
    let sample = ClockSample::exact(minute(90));
    Scheduler::take_over(ledger.clone(), sample, LivenessTimeouts::default(), 0).take_entries()
}

#[test]
fn a_long_queue_is_held_in_small_entries_and_a_failover_among_them_changes_nothing() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-g1");
    let submission = cluster.get(id).submission.clone();
    let header = LedgerHeader {
        epoch: Epoch(1),
        time: minute(0),
        next_id: AllocationId(2501),
        restored: true,
        ..LedgerHeader::default()
    };
    let mut restored = Ledger::restore(StoredLedger { header, ..StoredLedger::default() }).unwrap();
    for id in (1..=2500).map(AllocationId) {
        let queued = AllocationRecord::queued(id, submission.clone(), minute(0));
        restored.restore_allocation(Allocation::new(queued).unwrap()).unwrap();
    }
    let entries = take_over(&restored);
    assert!(entries.iter().all(|entry| entry.changes.len() <= 1000));

    restored.apply(&entries[0]).unwrap();
    assert_eq!(take_over(&restored), entries[1..]);
    entries[1..].iter().for_each(|entry| drop(restored.apply(entry).unwrap()));
    assert!(restored.allocations_from(AllocationId(0)).all(|job| job.held.is_some()) && !restored.header().restored);
}
