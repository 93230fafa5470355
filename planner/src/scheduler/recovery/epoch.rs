//! Makes the first entries of a cluster's life, after `init` or `restore`.

use berth_ledger::{
    Action, AllocationId, ApplyError, Change, Epoch, ExceptionCause, JobHold, LedgerHeader, Phase, Span, Transaction,
};

use crate::scheduler::node_condition::edit_condition;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::timekeeping::MajorityUtc;
use crate::scheduler::view::LedgerView;

/// More ids than any cluster issues, so that a restored one skips every id given out since its backup.
const IDS_PER_MILLISECOND: u64 = 100;
const ITEMS_PER_ENTRY: usize = 1000;

pub fn begin_epoch_if_new(view: &mut LedgerView, sessions: &mut NodeSessions, utc: MajorityUtc, entropy: u16) {
    let header = view.ledger().header().clone();
    if header.epoch != Epoch::default() && !header.restored {
        return;
    }
    let began = utc.nearest(header.time).max(header.time);
    let epoch = header.epoch.next(began, entropy);
    let skipped_ids = if header.restored {
        LedgerHeader::MIN_IDS_SKIPPED + began.since(header.time).millis() * IDS_PER_MILLISECOND
    } else {
        0
    };
    let next_id = AllocationId(header.next_id.0 + skipped_ids);
    let nodes = Vec::from_iter(view.ledger().fleet().nodes().map(|node| node.spec.name.clone()));
    let ids = Vec::from_iter(view.ledger().allocations_from(AllocationId(0)).map(|allocation| allocation.id));

    // All this would be too much for one entry. These keep the backup's time and come before the new epoch, so a leader
    // that takes over among them starts again from the same header.
    for ids in ids.chunks(ITEMS_PER_ENTRY) {
        view.decide_at_or_report(header.time, |transaction| {
            ids.iter().try_for_each(|&id| mark_restored(transaction, id))
        });
    }
    for names in nodes.chunks(ITEMS_PER_ENTRY) {
        view.decide_at_or_report(header.time, |transaction| {
            names.iter().try_for_each(|name| {
                edit_condition(transaction, name, |condition| {
                    condition.unreconciled = true;
                    condition.silent = true;
                    condition.expected_back = true;
                    condition.silent_for = Span::ZERO;
                    condition.lost = false;
                    condition.last_heard.get_or_insert(header.time);
                })
            })
        });
    }
    view.decide_or_report(|transaction| transaction.apply(Change::BeginEpoch { epoch, next_id }));
    nodes.iter().for_each(|name| sessions.restart_silence(name));
}

fn hold_as_restored() -> Action {
    Action::Hold(JobHold::new("it was waiting when the restored backup was taken, and may have run since"))
}

/// Holds whatever could start again, and drops the steps of what runs, since the backup's list of them is out of date.
fn mark_restored(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    let allocation = transaction.ledger().live(id)?.clone();
    match &allocation.phase {
        Phase::Running(_) => transaction.update(id, Action::DropSteps),
        Phase::Releasing(_, outcome) if outcome.requeue && allocation.held.is_none() => {
            let reason = "it was being requeued when the restored backup was taken, and may have run since";
            transaction.update(id, Action::Hold(JobHold::new(reason)))
        }
        Phase::Queued | Phase::Booked(_) if allocation.submission.kind.is_job() && allocation.held.is_none() => {
            if allocation.promise.is_some() {
                transaction.update(id, Action::WaivePromise(ExceptionCause::Outage))?;
            }
            transaction.update(id, hold_as_restored())
        }
        _ => Ok(()),
    }
}
