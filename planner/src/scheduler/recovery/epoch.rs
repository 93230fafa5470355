//! The first entry of a cluster's life, after `init` or `restore`.

use berth_ledger::{Action, AllocationId, Change, Epoch, ExceptionCause, JobHold, LedgerHeader, Phase, Span};

use crate::ClockSample;
use crate::scheduler::Scheduler;
use crate::scheduler::liveness::describe::edit_condition;

/// More than any cluster issues, so a restored one skips every id given out since its backup.
const IDS_PER_MILLISECOND: u64 = 100;

const HOLDS_PER_ENTRY: usize = 1000;

fn hold_as_restored() -> Action {
    Action::Hold(JobHold::new("it was waiting when the restored backup was taken, and may have run since"))
}

impl Scheduler {
    /// A million would be too many for one entry. These keep the backup's time, and come before the new epoch, so a
    /// leader that takes over among them starts again from the same header.
    fn hold_queued_jobs(&mut self) {
        let queued = self.ledger.allocations_from(AllocationId(0)).filter(|it| it.phase == Phase::Queued);
        let ids = Vec::from_iter(queued.filter(|it| it.submission.kind.is_job() && it.held.is_none()).map(|it| it.id));
        for ids in ids.chunks(HOLDS_PER_ENTRY) {
            let held = self.decide_at(self.ledger.header().time, |transaction, _| {
                ids.iter().try_for_each(|&id| transaction.update(id, hold_as_restored()))
            });
            self.notices.extend(held.err().map(|refusal| format!("the ledger refused a decision: {refusal}")));
        }
    }

    pub(crate) fn begin_epoch_if_new(&mut self, moment: ClockSample, entropy: u16) {
        let header = self.ledger.header().clone();
        if header.epoch != Epoch::default() && !header.restored {
            return;
        }
        let utc = moment.utc.nearest(header.time).max(header.time);
        let epoch = header.epoch.next(utc, entropy);
        let skipped = LedgerHeader::MIN_IDS_SKIPPED + utc.since(header.time).millis() * IDS_PER_MILLISECOND;
        let next_id = AllocationId(header.next_id.0 + if header.restored { skipped } else { 0 });
        let nodes: Vec<_> = self.ledger.fleet().nodes().map(|node| node.spec.name.clone()).collect();
        self.hold_queued_jobs();
        let allocations: Vec<_> = self.ledger.allocations_from(AllocationId(0)).cloned().collect();

        self.decide_or_report(|transaction, _| {
            transaction.apply(Change::BeginEpoch { epoch, next_id })?;
            for name in &nodes {
                edit_condition(transaction, name, |condition| {
                    (condition.silent, condition.expected_back, condition.unreconciled) = (true, true, true);
                    (condition.silent_for, condition.lost) = (Span::ZERO, false);
                    condition.last_heard.get_or_insert(header.time);
                })?;
            }
            for allocation in allocations {
                let id = allocation.id;
                match &allocation.phase {
                    Phase::Running(_) => transaction.update(id, Action::DropSteps)?,
                    Phase::Releasing(_, outcome) if outcome.requeue && allocation.held.is_none() => {
                        let reason = "it was being requeued when the restored backup was taken, and may have run since";
                        transaction.update(id, Action::Hold(JobHold::new(reason)))?;
                    }
                    Phase::Queued | Phase::Booked(_)
                        if allocation.submission.kind.is_job() && allocation.held.is_none() =>
                    {
                        if allocation.promise.is_some() {
                            transaction.update(id, Action::WaivePromise(ExceptionCause::Outage))?;
                        }
                        transaction.update(id, hold_as_restored())?;
                    }
                    _ => {}
                }
            }
            Ok(())
        });
        nodes.iter().for_each(|name| self.contacts.count_silence_from(name, Span::ZERO));
    }
}
