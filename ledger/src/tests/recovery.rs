//! `apply` checks an attempt that is recovered after a restore as it would a booking.

use super::*;

#[test]
fn a_recovered_attempt_is_from_an_earlier_epoch_and_has_its_devices_to_itself() {
    let mut test = TestLedger::new();
    test.apply([Change::BeginEpoch { epoch: Epoch(5), next_id: AllocationId(10) }]).unwrap();
    let mut recover = |id, epoch, core, gpu| {
        let run = Run::starting(Epoch(epoch), Arc::new(placement(0, [share("a", core, &[gpu])])), at(0));
        let queued = AllocationRecord::queued(AllocationId(id), submission(Kind::StreamedJob, gpus(1)), at(0));
        let running = Allocation::new(AllocationRecord { phase: Phase::Running(Box::new(run)), attempt: 1, ..queued });
        test.apply([Change::Recover { allocation: Arc::new(running.unwrap()), replaces_ended: None }]).err()
    };
    assert_eq!(recover(1, 4, 0, 0), None);
    for (core, gpu) in [(1, 0), (0, 1)] {
        assert_eq!(
            recover(2, 4, core, gpu),
            Some(ApplyError::RecoveryConflict { id: AllocationId(2), holder: AllocationId(1) })
        );
    }
    for (id, epoch) in [(2, 5), (10, 4), (1, 4)] {
        assert_eq!(recover(id, epoch, 1, 1), Some(ApplyError::NotRecoverable(AllocationId(id))));
    }
    assert_eq!(recover(2, 4, 1, 1), None);
}
