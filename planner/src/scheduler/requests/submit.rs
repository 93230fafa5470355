//! A new request: it starts, is booked, is queued or is refused, all in one entry.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    AllocationId, AllocationRecord, Change, DependencyResult, EndState, Outcome, Phase, Readiness, Start, Submission,
    Transaction,
};

use crate::admission::admit;
use crate::explain::describe_unmeetable;
use crate::explain::preview::{check_booking_limits, first_placement};
use crate::scheduler::lifecycle::booking::{book, plan_context};
use crate::scheduler::lifecycle::stop::stop;
use crate::scheduler::repair::make_room;
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{Scheduler, WriteContext, WriteResult, waiting};
use crate::share::limits::{LimitViolation, is_overdrawn, waiting_jobs_violation};
use crate::{SchedulerError, SubmissionDraft};

impl Scheduler {
    pub fn submit(&mut self, write: &WriteContext, draft: SubmissionDraft) -> Result<WriteResult, SchedulerError> {
        self.submit_with_dependencies(write, draft, Vec::new())
    }

    /// `ended` has the fates of what it depends on that has left the ledger. [`SchedulerError::UnknownTarget`] asks for them.
    pub fn submit_with_dependencies(
        &mut self,
        write: &WriteContext,
        draft: SubmissionDraft,
        ended: Vec<(AllocationId, DependencyResult)>,
    ) -> Result<WriteResult, SchedulerError> {
        while is_planted(Fault::StalledScheduler) && draft.name.as_str() == "stall" {
            std::thread::park();
        }
        let (mut refused, is_first_in_line) = (None, self.queue.is_empty());
        let written = self.once(write, |transaction, contacts| {
            write.check_may_raise(draft.spec.options.nice, 0)?;
            let asked = draft.with_defaults(
                plan_context(transaction),
                write.user.clone(),
                write.key.clone(),
                write.is_operator,
            )?;
            load_dependency_targets(transaction, &asked, ended)?;
            let (id, site) = (transaction.ledger().header().next_id, plan_context(transaction));
            let submission = admit(site, AllocationRecord::queued(id, asked, site.now), None)?;
            transaction.apply(Change::Submit { id, submission: submission.clone() })?;
            waiting::pin_delays_to_tasks(transaction, id)?;
            match transaction.with_savepoint(|transaction| place_new(transaction, contacts, id, is_first_in_line)) {
                Err(SchedulerError::Refused(refusal)) if !matches!(submission.request.start, Start::At(_)) => {
                    refused = Some((id, refusal))
                }
                placed => placed?,
            }
            let waits = transaction
                .ledger()
                .allocation(id)
                .is_some_and(|new| matches!(new.phase, Phase::Queued | Phase::Booked(_)));
            match waiting_jobs_violation(transaction.ledger(), &submission, |_| waits.then_some(0)) {
                Some(cap) => Err(SchedulerError::AgainstPolicy(format!("it would have to wait, and {cap}"))),
                None => Ok(WriteResult::of(id)),
            }
        })?;
        if let Some((id, refusal)) = refused {
            self.plan_refused(id, &refusal);
        }
        Ok(written)
    }
}

/// Checks that all that it depends on exists, or did.
pub(crate) fn load_dependency_targets(
    transaction: &mut Transaction,
    submission: &Submission,
    ended: Vec<(AllocationId, DependencyResult)>,
) -> Result<(), SchedulerError> {
    let is_known = |transaction: &Transaction, id| {
        transaction.ledger().allocation(id).is_some() || transaction.ledger().dependency_result(id).is_some()
    };
    for (id, fate) in ended {
        if !is_known(transaction, id) {
            transaction.apply(Change::SetDependencyResult(id, fate))?;
        }
    }
    for target in submission.request.options.dependencies.items.iter().filter_map(|dependency| dependency.target()) {
        if !is_known(transaction, target.id) {
            return Err(SchedulerError::UnknownTarget(target.id));
        }
        let live = transaction.ledger().allocation(target.id);
        let lacks = |index| {
            live.is_some_and(|live| {
                live.request().options.array.as_ref().is_none_or(|array| !array.indices.contains(index))
            })
        };
        if let Some(index) = target.index.filter(|&index| lacks(index)) {
            return Err(SchedulerError::UnknownTask { array: target.id, index });
        }
    }
    Ok(())
}

fn place_new(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    is_first_in_line: bool,
) -> Result<(), SchedulerError> {
    let (site, new) = (plan_context(transaction), transaction.ledger().live(id)?.clone());
    let readiness = site.ledger.readiness(&new, site.ledger.next_task(&new));
    if let Readiness::Never(dependency) = readiness
        && site.ledger.fails_every_waiting_task(&new, dependency)
    {
        return Ok(stop(
            transaction,
            contacts,
            id,
            Outcome::new(EndState::Cancelled, describe_unmeetable(dependency)),
        )?);
    }
    if new.held.is_some() || !matches!(readiness, Readiness::Met(_)) {
        return Ok(waiting::end_if_unrunnable(transaction, contacts, id)?);
    }
    let (placement, displaced) = match first_placement(site, &new, &|node| contacts.reaches(node)) {
        Ok(None) => return Ok(()),
        Ok(Some(placement)) => (placement, false),
        Err(taken @ SchedulerError::WindowTaken { .. }) => {
            (make_room::find_for_exact_window(transaction, contacts, &new).ok_or(taken)?, true)
        }
        Err(rejection) => return Err(rejection),
    };
    let site = crate::scheduler::lifecycle::booking::plan_context(transaction);
    let may_pass = |bound: LimitViolation| bound.is_bound() && is_first_in_line && !is_overdrawn(site.ledger, site.now);
    if !check_booking_limits(site, &new, &placement)?.is_none_or(may_pass) {
        return Ok(());
    }
    match displaced {
        true => Ok(make_room::book_in_place_of_others(transaction, contacts, id, placement)?),
        false => Ok(book(transaction, contacts, id, placement)?),
    }
}
