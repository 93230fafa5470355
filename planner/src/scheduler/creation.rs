//! A new request: it starts, is booked, is queued or is refused, all in one entry.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    AllocationId, AllocationRecord, Change, Fate, Outcome, Phase, Readiness, Start, Submission, Transaction, Verdict,
};

use super::attempts::stop;
use super::booking::{book, site};
use super::contacts::Contacts;
use super::{Scheduler, Write, Written, room, waiting};
use crate::admission::admit;
use crate::explain::never_met;
use crate::forecast::{check_restraint, first_placement};
use crate::restraint::{Restraint, is_overdrawn, too_many_waiting};
use crate::{Draft, Rejection};

impl Scheduler {
    pub fn create(&mut self, write: &Write, draft: Draft) -> Result<Written, Rejection> {
        self.create_recalling(write, draft, Vec::new())
    }

    /// `ended` has the fates of what it depends on that has left the ledger. [`Rejection::UnknownTarget`] asks for them.
    pub fn create_recalling(
        &mut self,
        write: &Write,
        draft: Draft,
        ended: Vec<(AllocationId, Fate)>,
    ) -> Result<Written, Rejection> {
        while is_planted(Fault::StalledScheduler) && draft.name.as_str() == "stall" {
            std::thread::park();
        }
        let (mut refused, is_first_in_line) = (None, self.queue.is_empty());
        let written = self.once(write, |transaction, contacts| {
            write.check_may_raise(draft.wish.terms.nice, 0)?;
            let asked = draft.filled_in(site(transaction), write.user.clone(), write.key.clone(), write.is_operator)?;
            recall_targets(transaction, &asked, ended)?;
            let (id, site) = (transaction.ledger().header().next_id, site(transaction));
            let submission = admit(site, AllocationRecord::queued(id, asked, site.now), None)?;
            transaction.apply(Change::Submit { id, submission: submission.clone() })?;
            waiting::follow_delaying_tasks(transaction, id)?;
            match transaction.attempt(|transaction| place_new(transaction, contacts, id, is_first_in_line)) {
                Err(Rejection::Refused(refusal)) if !matches!(submission.request.start, Start::At(_)) => {
                    refused = Some((id, refusal))
                }
                placed => placed?,
            }
            let waits = transaction
                .ledger()
                .allocation(id)
                .is_some_and(|new| matches!(new.phase, Phase::Queued | Phase::Booked(_)));
            match too_many_waiting(transaction.ledger(), &submission, |_| waits.then_some(0)) {
                Some(cap) => Err(Rejection::AgainstPolicy(format!("it would have to wait, and {cap}"))),
                None => Ok(Written::of(id)),
            }
        })?;
        if let Some((id, refusal)) = refused {
            self.plan_refused(id, &refusal);
        }
        Ok(written)
    }
}

/// Checks that all that it depends on exists, or did.
pub(super) fn recall_targets(
    transaction: &mut Transaction,
    submission: &Submission,
    ended: Vec<(AllocationId, Fate)>,
) -> Result<(), Rejection> {
    let is_known = |transaction: &Transaction, id| {
        transaction.ledger().allocation(id).is_some() || transaction.ledger().fate(id).is_some()
    };
    for (id, fate) in ended {
        if !is_known(transaction, id) {
            transaction.apply(Change::Recall(id, fate))?;
        }
    }
    for target in submission.request.terms.dependencies.items.iter().filter_map(|dependency| dependency.target()) {
        if !is_known(transaction, target.id) {
            return Err(Rejection::UnknownTarget(target.id));
        }
        let live = transaction.ledger().allocation(target.id);
        let lacks = |index| {
            live.is_some_and(|live| {
                live.request().terms.array.as_ref().is_none_or(|array| !array.indices.contains(index))
            })
        };
        if let Some(index) = target.index.filter(|&index| lacks(index)) {
            return Err(Rejection::UnknownTask { array: target.id, index });
        }
    }
    Ok(())
}

fn place_new(
    transaction: &mut Transaction,
    contacts: &Contacts,
    id: AllocationId,
    is_first_in_line: bool,
) -> Result<(), Rejection> {
    let (site, new) = (site(transaction), transaction.ledger().live(id)?.clone());
    let readiness = site.ledger.readiness(&new, site.ledger.next_task(&new));
    if let Readiness::Never(dependency) = readiness
        && site.ledger.dooms_every_task(&new, dependency)
    {
        return Ok(stop(transaction, contacts, id, Outcome::new(Verdict::Cancelled, never_met(dependency)))?);
    }
    if new.held.is_some() || !matches!(readiness, Readiness::Met(_)) {
        return Ok(waiting::end_if_hopeless(transaction, contacts, id)?);
    }
    let (placement, displaced) = match first_placement(site, &new, &|node| contacts.reaches(node)) {
        Ok(None) => return Ok(()),
        Ok(Some(placement)) => (placement, false),
        Err(taken @ Rejection::WindowTaken { .. }) => {
            (room::find_for_exact_window(transaction, contacts, &new).ok_or(taken)?, true)
        }
        Err(rejection) => return Err(rejection),
    };
    let site = super::booking::site(transaction);
    let may_pass = |bound: Restraint| bound.is_bound() && is_first_in_line && !is_overdrawn(site.ledger, site.now);
    if !check_restraint(site, &new, &placement)?.is_none_or(may_pass) {
        return Ok(());
    }
    match displaced {
        true => Ok(room::book_in_place_of_others(transaction, contacts, id, placement)?),
        false => Ok(book(transaction, contacts, id, placement)?),
    }
}
