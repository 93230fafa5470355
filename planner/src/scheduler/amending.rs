//! Changes to a request that has been taken: update, hold and extend.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, Fate, Held, Kind, Limit, MoveCause, NodeName, Phase, Request, Span, Submission,
    Time, Transaction, Window,
};

use super::booking::{rebook_as_promised, site};
use super::creation::recall_targets;
use super::{Scheduler, Write, Written, room};
use crate::caps::{GpuCaps, gpu_cap_below, hours_cap};
use crate::forecast::check_possible;
use crate::placer::{Placer, longest_that};
use crate::{Draft, Rejection};

impl Scheduler {
    /// `change` makes the new request from the old. A booking keeps its promise if the new one fits within it.
    pub fn update(
        &mut self,
        write: &Write,
        id: AllocationId,
        change: impl FnOnce(&Submission) -> Result<Draft, Rejection>,
        ended: Vec<(AllocationId, Fate)>,
    ) -> Result<Written, Rejection> {
        self.to_review.insert(id);
        self.once(write, |transaction, contacts| {
            let old = write.managed(transaction.ledger(), id)?;
            let new = amended(transaction, write, &old, change(&old.submission)?)?;
            let (was, is) = (old.request(), &new.request);
            let at_rest = |request: &Request| {
                let terms = &request.terms;
                let array = terms.array.as_ref().map(|array| berth_ledger::Array { throttle: None, ..array.clone() });
                let (comment, shared_with, nice, requeue) = Default::default();
                Request {
                    terms: berth_ledger::Terms { comment, shared_with, nice, requeue, array, ..terms.clone() },
                    ..request.clone()
                }
            };
            let needs_a_new_place = at_rest(was) != at_rest(is);
            if needs_a_new_place && !old.is_movable() {
                let cause = if old.run().is_some() { "it has started" } else { "its window is fixed" };
                return Err(Rejection::WrongState(format!(
                    "allocation {id} cannot ask for something else: {cause}; `berth extend` gives it more time"
                )));
            }
            if old.targets().collect::<Vec<_>>() != new_targets(&new) {
                check_no_cycle(transaction, id, &new)?;
            }
            recall_targets(transaction, &new, if old.attempt == 0 { ended } else { Vec::new() }).or_else(
                |rejection| if was.terms.dependencies == is.terms.dependencies { Ok(()) } else { Err(rejection) },
            )?;
            let is_booked = needs_a_new_place && old.placement().is_some();
            if is_booked {
                transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
            }
            let keeps_its_turn = is.terms.dependencies == was.terms.dependencies && !is.terms.preemptible;
            transaction.update(id, Action::Amend(new.clone()))?;
            if needs_a_new_place {
                let site = site(transaction);
                check_possible(site, &Placer::new(site, site.ledger.live(id)?)?, &new)?;
            }
            let within_caps = |transaction: &mut Transaction| {
                rebook_as_promised(transaction, contacts, id).map_err(drop)?;
                let booked = matches!(transaction.ledger().live(id).map_err(drop)?.phase, Phase::Booked(_));
                hours_cap(transaction.ledger(), &new, booked.into()).map_or(Ok(()), |_| Err(()))
            };
            if is_booked && !(keeps_its_turn && transaction.attempt(within_caps).is_ok()) {
                transaction.update(id, Action::Forgo)?;
            }
            Ok(Written::of(id))
        })
    }

    /// A booking gives up its window and its promise.
    pub fn hold(&mut self, write: &Write, id: AllocationId) -> Result<Written, Rejection> {
        self.once(write, |transaction, _| {
            let allocation = write.managed(transaction.ledger(), id)?;
            if !allocation.is_movable() || !allocation.submission.kind.is_job() {
                let cause = if allocation.run().is_some() { "it has started" } else { "its window is fixed" };
                return Err(Rejection::WrongState(format!("allocation {id} cannot be held: {cause}")));
            }
            let by_operator = write.user != allocation.submission.user;
            for id in with_waiting_tasks(transaction, id) {
                let waiting = transaction.ledger().live(id)?.clone();
                if waiting.placement().is_some() {
                    transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
                    transaction.update(id, Action::Forgo)?;
                }
                if waiting.held.as_ref().is_none_or(|held| by_operator && !held.by_operator) {
                    transaction.update(id, Action::Hold(Held { reason: format!("by {}", write.user), by_operator }))?;
                }
            }
            Ok(Written::of(id))
        })
    }

    /// `until` is the new end as users see it.
    pub fn extend(&mut self, write: &Write, id: AllocationId, until: Time) -> Result<Written, Rejection> {
        self.once(write, |transaction, contacts| {
            let old = write.managed(transaction.ledger(), id)?;
            let refuse = |cause: String| Rejection::WrongState(format!("allocation {id} cannot be extended: {cause}"));
            let (Phase::Booked(placement) | Phase::Running(berth_ledger::Run { placement, .. }), Some(visible)) =
                (&old.phase, old.visible_window())
            else {
                return Err(refuse(format!("it is {}", old.state())));
            };
            if old.request().terms.preemptible {
                return Err(refuse("it is preemptible, so it is promised nothing".into()));
            }
            if until <= visible.end {
                return Err(refuse(format!("it ends at {} already", visible.end)));
            }
            if old.run().is_some() && old.submission.kind != Kind::Maintenance && !contacts.reaches_all(placement) {
                return Err(refuse("one of its nodes is out of reach, and could not be told".into()));
            }
            let more = until.since(visible.end);
            check_longer_limit(transaction, &old, more)?;
            let try_for = |transaction: &mut Transaction, more: Span| {
                let extra = Window::starting(placement.window.end, more);
                let held = placement.window.length().millis()
                    - if old.submission.kind.is_job() { placement.margin.millis() } else { 0 };
                let take = |transaction: &mut Transaction| {
                    transaction.update(id, Action::Extend { limit: Span::from_millis(held) + more })
                };
                room::displace(transaction, contacts, id, (placement, extra), take)
            };
            let Err(obstacle) = transaction.attempt(|transaction| try_for(transaction, more)) else {
                return Ok(Written::of(id));
            };
            let seconds = longest_that(0..=more.millis() / 1000, |seconds| {
                room::imagine(transaction, |transaction| try_for(transaction, Span::from_secs(seconds)).is_ok())
            });
            let cause = match old.request().terms.within {
                _ if obstacle != id => format!("allocation {obstacle} is in the way"),
                Some(reservation) => format!("reservation {reservation} ends before that"),
                None => "its time is up".to_owned(),
            };
            Err(refuse(match seconds {
                0 => cause,
                _ => format!("{cause}; the latest end that would work is {}", visible.end + Span::from_secs(seconds)),
            }))
        })
    }

    /// The nodes of a running allocation that have not yet stored its end.
    pub fn unaware_of_end(&self, id: AllocationId) -> Vec<NodeName> {
        let is_work =
            |it: &&Arc<Allocation>| matches!(it.phase, Phase::Running(_)) && it.submission.kind != Kind::Maintenance;
        let Some((running, end)) = self.ledger.allocation(id).filter(is_work).and_then(|it| Some((it, it.deadline()?)))
        else {
            return Vec::new();
        };
        let knows =
            |node: &NodeName| self.contacts.report(node, running).is_some_and(|report| report.stored_end >= end);
        running.held_shares().map(|share| share.node.clone()).filter(|node| !knows(node)).collect()
    }
}

/// The allocation, and for an array those of its tasks that have left it but not started.
pub(super) fn with_waiting_tasks(transaction: &Transaction, id: AllocationId) -> Vec<AllocationId> {
    let ledger = transaction.ledger();
    let waits = |&task: &AllocationId| ledger.allocation(task).is_some_and(|task| task.is_movable());
    [id].into_iter().chain(ledger.tasks_of(id).map(|(_, task)| task).filter(waits)).collect()
}

/// The policy is asked again, except about a start or a limit that stays as it was.
fn amended(
    transaction: &Transaction,
    write: &Write,
    old: &Allocation,
    mut draft: Draft,
) -> Result<Arc<Submission>, Rejection> {
    let was = old.request();
    write.check_may_raise(draft.wish.terms.nice, was.terms.nice)?;
    (draft.wish.terms.task, draft.wish.terms.hold) = (was.terms.task, false);
    let Draft { name, wish, .. } = &draft;
    let asks_the_same = (&wish.resources, wish.limit, wish.start)
        == (&was.resources, Limit::Exactly(was.limit), was.start)
        && (&wish.terms.account, wish.terms.within) == (&was.terms.account, was.terms.within);
    let mut new = if asks_the_same {
        wish.validate()?;
        crate::admission::check_terms_suit(&old.submission.kind, &wish.terms)?;
        let request = Request { terms: wish.terms.clone(), ..was.clone() };
        Arc::new(Submission { name: name.clone(), request, ..Submission::clone(&old.submission) })
    } else if matches!(wish.start, berth_ledger::Start::At(_)) || matches!(wish.limit, Limit::Until(_)) {
        return Err(Rejection::WrongState(
            "an exact window cannot be asked for by an update; ask for a new one".into(),
        ));
    } else {
        draft.submit(site(transaction), old.submission.user.clone(), old.submission.key.clone())?
    };
    Arc::make_mut(&mut new).request.terms.hold = was.terms.hold;
    Ok(new)
}

fn new_targets(submission: &Submission) -> Vec<AllocationId> {
    submission.request.terms.dependencies.items.iter().filter_map(|dependency| Some(dependency.target()?.id)).collect()
}

/// A new job can depend only on older ones, so only an update could close a circle.
fn check_no_cycle(transaction: &Transaction, id: AllocationId, new: &Submission) -> Result<(), Rejection> {
    let (mut pending, mut seen) = (new_targets(new), std::collections::BTreeSet::new());
    while let Some(target) = pending.pop() {
        if target == id {
            return Err(Rejection::WrongState(format!("allocation {id} would then wait for itself")));
        }
        if seen.insert(target) {
            pending.extend(transaction.ledger().allocation(target).into_iter().flat_map(|it| it.targets()));
        }
    }
    Ok(())
}

/// Limits, the deadline and caps hold for the longer window as they did for the first.
fn check_longer_limit(transaction: &Transaction, old: &Allocation, more: Span) -> Result<(), Rejection> {
    let (ledger, request) = (transaction.ledger(), old.request());
    let (Some(placement), Some(visible)) = (old.placement(), old.visible_window()) else { return Ok(()) };
    let own_limit =
        old.partition(ledger.fleet()).and_then(|name| ledger.policy().sharing.partitions.get(name)?.max_limit);
    let (asked, most) = (request.limit + more, own_limit.unwrap_or(ledger.policy().max_limit));
    if asked > most && old.submission.kind != Kind::Maintenance {
        return Err(berth_ledger::BadRequest::LimitTooLong { asked, most }.into());
    }
    if let Some(deadline) = request.terms.deadline.filter(|&deadline| visible.end + more > deadline) {
        return Err(Rejection::AgainstPolicy(format!("it would end after its deadline, {deadline}")));
    }
    let extra = Window::starting(placement.window.end, more);
    let is_capped = GpuCaps::of(ledger, old).first_allowed(extra, old.charged_gpus()) != Some(extra.start);
    let ahead = if old.run().is_none() { u128::from(old.charged_gpus()) * u128::from(more.millis()) } else { 0 };
    let gpus = gpu_cap_below(ledger, &old.submission, |_| u64::MAX).filter(|_| is_capped);
    match gpus.or_else(|| hours_cap(ledger, &old.submission, ahead)) {
        Some(cap) => Err(Rejection::AgainstPolicy(format!("allocation {} cannot be extended: {cap}", old.id))),
        None => Ok(()),
    }
}
