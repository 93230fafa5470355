//! A new request, from its key to its start. It starts, is booked, is queued or is refused, all in one entry.
//!
//! 1. `idempotency` answers a retry with the first try's result.
//! 2. `admission` fills in the defaults, and judges the request by the policy.
//! 3. `placement` finds the earliest window on named devices.
//! 4. `share` says whether the user may book that far ahead. If not, the request stays queued.
//! 5. `lifecycle` books it, and starts it if its window begins now.
//!
//! The ledger checks each change as it is made, and every replica checks the entry again when it commits.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    AllocationId, AllocationRecord, ApplyError, Change, DependencyResult, EndState, Ledger, Outcome, Phase, Placement,
    Readiness, Start, Submission, Transaction,
};

use super::dependencies::load_dependency_targets;
use super::permissions::check_may_set_nice;
use crate::admission::{SubmissionDraft, admit, check_booking_limits, first_placement};
use crate::error::{PolicyError, SchedulerError};
use crate::placement::PlanContext;
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::{book, plan_context, start_if_due, stop};
use crate::scheduler::repair::make_room;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;
use crate::scheduler::waiting;
use crate::share::{is_overdrawn, waiting_jobs_violation};
use crate::wording::UnmeetableDependency;

pub fn submit(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    draft: SubmissionDraft,
    ended: Vec<(AllocationId, DependencyResult)>,
) -> Result<WriteResult, SchedulerError> {
    while is_planted(Fault::StalledScheduler) && draft.name.as_str() == "stall" {
        std::thread::park();
    }
    let is_first_in_line = view.queue().is_empty();
    let mut refused_plan: Option<(AllocationId, ApplyError)> = None;

    let result = write_once(view, write, |transaction| {
        let new = admit_new(transaction, write, draft, ended)?;
        let (id, has_exact_start) = (new.id, matches!(new.request().start, Start::At(_)));
        match transaction.with_savepoint(|transaction| place(transaction, sessions, &new, is_first_in_line)) {
            // The planner is at fault and not the user, so a request that can wait stays queued for another try.
            Err(SchedulerError::Refused(error)) if !has_exact_start => {
                add_as_queued(transaction, &new)?;
                refused_plan = Some((id, error));
            }
            placed => placed?,
        }
        check_may_wait(transaction.ledger(), id, &new.submission)?;
        Ok(WriteResult::of(id))
    })?;

    if let Some((id, error)) = refused_plan {
        view.report_refused_plan(id, &error);
    }
    Ok(result)
}

/// Judges the request by the policy. The result is not in the ledger yet.
fn admit_new(
    transaction: &mut Transaction,
    write: &WriteContext,
    draft: SubmissionDraft,
    ended: Vec<(AllocationId, DependencyResult)>,
) -> Result<AllocationRecord, SchedulerError> {
    check_may_set_nice(write, draft.spec.options.nice, 0)?;
    let asked =
        draft.with_defaults(plan_context(transaction), write.user.clone(), write.key.clone(), write.is_operator)?;
    load_dependency_targets(transaction, &asked, ended)?;

    let context = plan_context(transaction);
    let id = context.ledger.header().next_id;
    let submission = admit(context, AllocationRecord::queued(id, asked, context.now), None)?;
    Ok(AllocationRecord::queued(id, submission, context.now))
}

fn add_as_queued(transaction: &mut Transaction, new: &AllocationRecord) -> Result<(), ApplyError> {
    transaction.apply(Change::Submit { id: new.id, submission: new.submission.clone(), placement: None })?;
    waiting::pin_delays_to_tasks(transaction, new.id)
}

/// Adds the new request, booked in its earliest window. It is queued if it is held, waits for a dependency, has no window
/// yet, or is past a limit on booking ahead.
fn place(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    new: &AllocationRecord,
    is_first_in_line: bool,
) -> Result<(), SchedulerError> {
    let (ledger, id) = (transaction.ledger(), new.id);
    let readiness = ledger.readiness(new, ledger.next_task(new));
    if let Readiness::Never(dependency) = readiness
        && ledger.fails_every_waiting_task(new, dependency)
    {
        let outcome = Outcome::new(EndState::Cancelled, UnmeetableDependency(dependency).to_string());
        add_as_queued(transaction, new)?;
        return Ok(stop(transaction, sessions, id, outcome)?);
    }
    if new.held.is_some() || !matches!(readiness, Readiness::Met(_)) {
        add_as_queued(transaction, new)?;
        return Ok(waiting::end_if_unrunnable(transaction, sessions, id)?);
    }

    match first_placement(plan_context(transaction), new, &|node| sessions.reaches(node)) {
        Ok(Some(placement)) if may_book(plan_context(transaction), new, &placement, is_first_in_line)? => {
            // An array gives its booking to a task, and a dependency may first have to be pinned to one.
            if new.progress.is_some() || !new.request().options.dependencies.items.is_empty() {
                add_as_queued(transaction, new)?;
                book(transaction, sessions, id, placement)?;
            } else {
                transaction.submit_booked(new.submission.clone(), placement)?;
                start_if_due(transaction, sessions, id)?;
            }
        }
        Ok(_) => add_as_queued(transaction, new)?,
        // It asks for an exact start, and flexible bookings may be able to move aside.
        Err(taken @ SchedulerError::WindowTaken { .. }) => {
            add_as_queued(transaction, new)?;
            let queued = transaction.ledger().live(id)?.clone();
            let placement = make_room::find_for_exact_window(transaction, sessions, &queued).ok_or(taken)?;
            if may_book(plan_context(transaction), new, &placement, is_first_in_line)? {
                make_room::book_in_place_of_others(transaction, sessions, id, placement)?;
            }
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// So that nothing starves, one booking at a time may pass the bounds. A new request gets that turn only if nobody waits.
fn may_book(
    context: PlanContext,
    new: &AllocationRecord,
    placement: &Placement,
    is_first_in_line: bool,
) -> Result<bool, SchedulerError> {
    let violation = check_booking_limits(context, new, placement)?;
    Ok(violation.is_none_or(|limit| limit.is_bound() && is_first_in_line && !is_overdrawn(context.ledger, context.now)))
}

/// A request that did not start at once counts against its user's and its account's caps on waiting jobs.
fn check_may_wait(ledger: &Ledger, id: AllocationId, submission: &Submission) -> Result<(), PolicyError> {
    let waits = ledger.allocation(id).is_some_and(|new| matches!(new.phase, Phase::Queued | Phase::Booked(_)));
    // The ledger has counted it already, so there are none to add.
    match waiting_jobs_violation(ledger, submission, |_| waits.then_some(0)) {
        Some(cap) => Err(PolicyError::TooManyWaiting(cap)),
        None => Ok(()),
    }
}
