//! The first placement of a request, and the step from a placement to a booking or a start.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, Epoch, JobName, Kind, Node, Phase, Placement, Promise, Refusal,
    RequestKey, Run, Start, Submission, Time, Transaction, UserName, Window, Wish,
};

use super::contacts::Contacts;
use crate::explain::rivals;
use crate::{Explanation, Rejection, Search, Site, explain};

/// A new allocation, as its user describes it.
#[derive(Clone, Debug)]
pub struct Draft {
    pub kind: Kind,
    pub name: JobName,
    pub wish: Wish,
}

impl Draft {
    pub(super) fn submit(self, site: Site, user: UserName, key: RequestKey) -> Result<Arc<Submission>, Rejection> {
        let request = self.wish.resolve(site.policy, site.now)?;
        Ok(Arc::new(Submission { kind: self.kind, user, name: self.name, key, request }))
    }
}

/// Why a booking stays as it was. It ends the transaction that tried to move it, undoing that.
pub(super) enum Unmoved {
    NowhereToGo,
    Refused(Refusal),
}

impl From<Refusal> for Unmoved {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The ledger as a transaction has it so far.
pub(super) fn site<'a>(transaction: &'a Transaction) -> Site<'a> {
    Site::of(transaction.ledger(), transaction.ledger().header().time)
}

/// `None` if no window can be named. A start now goes to `preferred` nodes if it can.
pub(super) fn first_placement(
    site: Site,
    submission: &Submission,
    preferred: &dyn Fn(&Node) -> bool,
) -> Result<Option<Placement>, Rejection> {
    let search = Search::new(site, &submission.kind, &submission.request)
        .map_err(|cause| cause.with_advice(site, &submission.request.resources))?;
    let at_once = (search.first_start() <= site.now).then(|| search.earliest(search.first_start(), preferred));
    let placement = at_once.flatten().or_else(|| search.earliest(Time::MAX, &|_| true));
    match (submission.request.start, placement) {
        (Start::At(asked), None) => Err(Rejection::WindowTaken { asked, earliest: None, blocked_by: Vec::new() }),
        (Start::At(asked), Some(later)) if later.window.start > asked => {
            let wanted = Window::starting(asked, later.window.length());
            let earliest = Some(Window::starting(later.window.start, submission.request.limit));
            Err(Rejection::WindowTaken { asked, earliest, blocked_by: rivals(site, &later, wanted, AllocationId(0)) })
        }
        (_, placement) => Ok(placement),
    }
}

/// Books a queued allocation, and starts it if its time has come and its nodes are ready.
pub(super) fn book(
    transaction: &mut Transaction,
    contacts: &Contacts,
    id: AllocationId,
    placement: Placement,
) -> Result<(), Refusal> {
    let due = placement.window.start <= site(transaction).now;
    transaction.update(id, Action::Book(Arc::new(placement)))?;
    if due && is_ready(transaction.ledger(), contacts, transaction.ledger().live(id)?) {
        transaction.update(id, Action::Start)?;
    }
    Ok(())
}

pub(super) fn is_ready(ledger: &berth_ledger::Ledger, contacts: &Contacts, booked: &Allocation) -> bool {
    booked.held.is_none()
        && booked.placement().is_some_and(|placement| contacts.reaches_all(placement))
        && ledger.check_handed_over(booked).is_ok()
}

/// What a request would become, booking nothing. The result has id 0.
pub fn preview(site: Site, user: UserName, draft: Draft) -> Result<(Allocation, Explanation), Rejection> {
    let submission = draft.submit(site, user, "preview".parse().expect("it is a valid key"))?;
    let mut record = AllocationRecord::queued(AllocationId(0), submission.clone(), site.now);
    if let Some(placement) = first_placement(site, &submission, &|_| true)?.map(Arc::new) {
        record.promise = Some(Promise::first(&submission, placement.window));
        if placement.window.start <= site.now {
            (record.phase, record.attempt) = (Phase::Running(Run::starting(Epoch::default(), placement, site.now)), 1);
        } else {
            record.phase = Phase::Booked(placement);
        }
    }
    let explanation = explain(site, &record);
    let id = record.id;
    Ok((Allocation::new(record).map_err(|cause| Refusal::NotWhole { id, cause })?, explanation))
}
