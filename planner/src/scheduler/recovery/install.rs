//! Puts a rebuilt allocation in the ledger, and clears the backup's bookings out of its way.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationRecord, ApplyError, Array, ArrayProgress, ArrayTask, Change, EndState,
    ExceptionCause, IndexSet, Kind, MoveCause, NodeName, Outcome, Phase, Submission, Time, Transaction,
};

use super::rebuild::{RecoveryStatus, find_record, rebuild};
use crate::scheduler::lifecycle::{apply_reports, retry_if_due, stop};
use crate::scheduler::liveness::update_node;
use crate::scheduler::node_condition::node_is;
use crate::scheduler::repair::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::sessions::{AttemptReport, NodeSessions};
use crate::scheduler::view::LedgerView;

/// Brings the ledger up to date with one attempt that a node reports from before the restore.
pub(super) fn recover_attempt(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    node: &NodeName,
    report: &AttemptReport,
) -> RecoveryStatus {
    let known = find_record(view, report.allocation).cloned();
    let new = match rebuild(view, sessions, node, known.as_deref(), report) {
        Ok(new) => Arc::new(new),
        Err(status) => return status,
    };
    // Its record was read just before it ended, so this leader has settled it already.
    let is_stale = known.as_ref().is_some_and(|known| known.is_live() && view.ledger().allocation(known.id).is_none());
    let came_and_went = known.is_none() && new.work_lost && !new.is_live();
    if is_stale || came_and_went {
        return RecoveryStatus::Done;
    }

    let orphan =
        new.request().options.task.filter(|task| new.work_lost && view.ledger().allocation(task.array).is_none());
    let array = orphan.and_then(|task| stand_in_array(&new, task, view.records().get(task.array)));
    let installed = view.decide(|transaction| {
        if let Some(array) = array {
            transaction.apply(array)?;
        }
        install(transaction, sessions, &new, known.as_ref().and_then(|known| known.ended_at()))
    });
    if installed.is_err() {
        return RecoveryStatus::Waiting;
    }
    view.notify(format!("node {node} knows more of allocation {} than the backup: it is {}", new.id, new.state()));

    // What was stray is counted now, and an attempt that this one replaces has become stray.
    let placements = known.iter().chain([&new]).filter_map(|allocation| allocation.placement());
    for share in placements.flat_map(|placement| &placement.shares) {
        if node_is(view.ledger(), &share.node, |condition| !condition.silent)
            && let Err(error) = update_node(view, sessions, &share.node)
        {
            view.notify(format!("node {} cannot be described: {error}", share.node));
        }
    }
    RecoveryStatus::Done
}

/// Stands in for an array that the backup lacks, so that the user of its recovered task can name it.
fn stand_in_array(job: &Allocation, task: ArrayTask, earlier: Option<&Arc<Allocation>>) -> Option<Change> {
    let mut submission = Submission::clone(&job.submission);
    let options = &mut Arc::make_mut(&mut submission.request).options;
    options.array = Some(Array { indices: IndexSet::from_runs([(task.first, task.last)]), throttle: None });
    options.task = None;
    options.within = None;
    let reason = "the restored backup is older than it, so only the tasks that were running are known";
    let stopped = Some(Outcome::new(EndState::Cancelled, reason));
    let array = Allocation::new(AllocationRecord {
        version: earlier.map_or(1, |earlier| earlier.version + 1),
        progress: Some(Box::new(ArrayProgress { stopped, ..Default::default() })),
        work_lost: true,
        ..AllocationRecord::queued(task.array, Arc::new(submission), job.submitted)
    });
    let replaces_ended = earlier.and_then(|earlier| earlier.ended_at());
    Some(Change::Recover { allocation: Arc::new(array.ok()?), replaces_ended })
}

/// Whatever the backup has booked on the allocation's devices was moved or ended after the backup was taken.
fn install(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Arc<Allocation>,
    replaces_ended: Option<Time>,
) -> Result<(), ApplyError> {
    const CAUSE: ExceptionCause = ExceptionCause::Outage;
    let id = allocation.id;
    let gave_way =
        |end_state| Outcome::new(end_state, format!("allocation {id} has had its devices since the restored backup"));
    let mut displaced = Vec::new();
    while let Err(error) = transaction.apply(Change::Recover { allocation: allocation.clone(), replaces_ended }) {
        let ApplyError::RecoveryConflict { holder, .. } = error else { return Err(error) };
        let other = transaction.ledger().live(holder)?.clone();
        if matches!(other.phase, Phase::Booked(_)) {
            let inside = unbook_with_jobs_inside(transaction, holder, MoveCause::Repair(CAUSE))?;
            displaced.push((other, inside));
        } else if other.submission.kind == Kind::Maintenance {
            stop(transaction, sessions, holder, gave_way(EndState::Completed))?;
        } else {
            return Err(error);
        }
    }
    for (other, inside) in displaced {
        let moved = transaction.with_savepoint(|transaction| {
            place_again(transaction, sessions, &other, &inside, CAUSE, Urgency::MayBreakPromise)
        });
        if moved.is_err() && other.submission.is_fixed() {
            stop(transaction, sessions, other.id, gave_way(EndState::Cancelled))?;
        } else if moved.is_err() && other.promise.is_some() {
            transaction.update(other.id, Action::WaivePromise(CAUSE))?;
        }
    }
    apply_reports(transaction, sessions, id)?;
    retry_if_due(transaction, id)
}
