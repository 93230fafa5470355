//! `hold` keeps a waiting job from starting. `release` lets it go again, or gives back a running reservation.

use std::collections::BTreeSet;

use berth_ledger::{Action, Allocation, AllocationId, ApplyError, EndState, JobHold, MoveCause, Transaction};

use super::permissions::{find_manageable, ordered_outcome};
use super::slices::{Slice, write_in_slices};
use crate::error::{Immovable, PolicyError, SchedulerError, StateError};
use crate::scheduler::idempotency::{WriteContext, WriteResult};
use crate::scheduler::lifecycle::after_restore::check_runs_are_known;
use crate::scheduler::lifecycle::stop;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::wording::display_id;

pub fn hold(view: &mut LedgerView, write: &WriteContext, id: AllocationId) -> Result<WriteResult, SchedulerError> {
    write_in_slices(view, write, id, |transaction, slice| {
        let allocation = find_manageable(transaction.ledger(), write, id)?;
        if !allocation.is_movable() || !allocation.submission.kind.is_job() {
            return Err(StateError::CannotHold { id, cause: Immovable::of(&allocation) }.into());
        }
        for id in slice.waiting(transaction) {
            if transaction.ledger().live(id)?.placement().is_some() {
                transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
                transaction.update(id, Action::DropPromise)?;
            }
            put_on_hold(transaction, write, id)?;
        }
        Ok(())
    })
}

/// A user's hold does not replace an operator's.
pub(super) fn put_on_hold(
    transaction: &mut Transaction,
    write: &WriteContext,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let job = transaction.ledger().live(id)?;
    let by_operator = write.user != job.submission.user;
    if job.held.as_ref().is_none_or(|held| by_operator && !held.by_operator) {
        transaction.update(id, Action::Hold(JobHold { reason: format!("by {}", write.user), by_operator }))?;
    }
    Ok(())
}

pub fn release(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
) -> Result<WriteResult, SchedulerError> {
    view.agenda_mut().schedule_report_checks([id]);
    write_in_slices(view, write, id, |transaction, slice| {
        let allocation = find_manageable(transaction.ledger(), write, id)?;
        let held = jobs_to_unhold(transaction, write, slice)?;
        if held.is_empty() && slice.is_whole() {
            release_reservation(transaction, sessions, write, &allocation)?;
        } else {
            check_runs_are_known(transaction.ledger(), sessions, id, &held)?;
            held.into_iter().try_for_each(|job| transaction.update(job, Action::Unhold))?;
        }
        Ok(())
    })
}

/// The held jobs that the writer may let go. It is an error if all that are held need an operator.
fn jobs_to_unhold(
    transaction: &Transaction,
    write: &WriteContext,
    slice: &Slice,
) -> Result<BTreeSet<AllocationId>, PolicyError> {
    let (ledger, mut allowed, mut first_forbidden) = (transaction.ledger(), BTreeSet::new(), None);
    for job in slice.waiting(transaction) {
        let Some(hold) = ledger.allocation(job).and_then(|job| job.held.as_ref()) else { continue };
        if hold.by_operator && !write.is_operator {
            first_forbidden.get_or_insert(job);
        } else {
            allowed.insert(job);
        }
    }
    match first_forbidden {
        Some(job) if allowed.is_empty() && (slice.is_whole() || slice.named == Some(job)) => {
            Err(PolicyError::HeldByOperator(display_id(ledger, job)))
        }
        _ => Ok(allowed),
    }
}

fn release_reservation(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    write: &WriteContext,
    allocation: &Allocation,
) -> Result<(), SchedulerError> {
    let id = allocation.id;
    if allocation.submission.kind.is_job() {
        return Err(StateError::NotHeld(id).into());
    }
    if allocation.run().is_none() {
        return Err(StateError::NothingToRelease(id).into());
    }
    if allocation.outcome().is_none() {
        let released = ordered_outcome(transaction.ledger(), write, EndState::Completed, "released");
        stop(transaction, sessions, id, released)?;
    }
    Ok(())
}
