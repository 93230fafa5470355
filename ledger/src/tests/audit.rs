//! The audit must find what `apply` would have refused.

use super::*;
use crate::audit::audit;

fn booked(id: u64, start: i64, share: Share) -> AllocationRecord {
    let queued =
        AllocationRecord::queued(AllocationId(id), submission(Kind::StreamedJob, gpus(share.gpus.len() as u32)), at(0));
    let promise = Some(Promise::StartBy(at(start)));
    AllocationRecord { phase: Phase::Booked(Arc::new(placement(start, [share]))), promise, ..queued }
}

fn ended(id: u64, start: i64, released: i64, share: Share) -> AllocationRecord {
    let record = booked(id, start, share);
    let run = Run::starting(Epoch(1), record.placement().unwrap().clone(), at(start));
    let (run, outcome) = (
        Some(Run { released: [Some(at(released))].into_iter().collect(), ..run }),
        Outcome::new(EndState::Completed, ""),
    );
    AllocationRecord { phase: Phase::Ended { at: at(released), outcome, run: run.map(Box::new) }, ..record }
}

fn found(records: &[AllocationRecord]) -> Vec<(&'static str, Vec<u64>)> {
    let violations = audit(TestLedger::new().ledger.fleet(), records).violations.into_iter();
    violations.map(|violation| (violation.guarantee, violation.allocations.iter().map(|id| id.0).collect())).collect()
}

#[test]
fn it_finds_a_device_booked_twice() {
    let first = booked(1, 0, share("a", 0, &[0]));
    assert_eq!(found(&[first.clone(), booked(2, 60, share("a", 0, &[0]))]), []);
    assert_eq!(found(&[first.clone(), booked(2, 59, share("a", 1, &[0]))]), [("G1", vec![1, 2])]);
    assert_eq!(found(&[first.clone(), booked(2, 59, share("a", 0, &[1]))]), [("G1", vec![1, 2])]);
    assert_eq!(found(&[first, booked(2, 59, Share { memory_mib: 7001, ..share("a", 1, &[1]) })]), [("G1", vec![1, 2])]);
}

#[test]
fn it_judges_history_by_when_devices_were_really_held() {
    let second = ended(2, 10, 20, share("a", 1, &[0]));
    assert_eq!(found(&[ended(1, 0, 10, share("a", 0, &[0])), second.clone()]), []);
    assert_eq!(found(&[ended(1, 0, 11, share("a", 0, &[0])), second]), [("G1", vec![1, 2])]);
}

#[test]
fn it_finds_a_partial_booking_and_a_broken_promise() {
    let sound = booked(1, 10, share("a", 0, &[0]));
    let partial = AllocationRecord { submission: submission(Kind::StreamedJob, gpus(2)), ..sound.clone() };
    assert_eq!(found(&[partial]), [("G2", vec![1])]);
    assert_eq!(
        found(&[AllocationRecord { promise: Some(Promise::StartBy(at(9))), ..sound.clone() }]),
        [("G4", vec![1])]
    );
    assert_eq!(found(&[AllocationRecord { phase: Phase::Queued, ..sound }]), [("G4", vec![1])]);
}
