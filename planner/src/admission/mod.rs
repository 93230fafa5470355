//! The one judge of whatever a user asks for: a submit, an update, an extension or a requeue.
//!
//! A restore, a migration and Berth's own requeues keep the admission that a job had.

mod draft;
mod partitions;

use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    AllocationId, AllocationRecord, InvalidRequest, JobOptions, Kind, Label, Payer, Placement, Policy, Readiness,
    Request, Span, Submission, UserName, Window,
};
pub use draft::SubmissionDraft;
use partitions::Partitions;

use crate::explain::describe_unmeetable;
use crate::placement::placer::Placer;
use crate::share::gpu_caps::GpuCaps;
use crate::share::limits::{
    gpu_cap_violation, gpu_hours_bound_violation, gpu_hours_cap_violation, waiting_jobs_violation,
};
use crate::share::reserved_time::reserved_time_violation;
use crate::{PlanContext, SchedulerError};

fn refuse<T>(cause: String) -> Result<T, SchedulerError> {
    Err(SchedulerError::AgainstPolicy(cause))
}

/// `asked` is the allocation as it would become: queued, or for an extension with its longer window. `before` is how
/// it stands or ended, unless it is new. The result has its account, and keeps to the partitions that are open to it.
pub(crate) fn admit(
    site: PlanContext,
    mut asked: AllocationRecord,
    before: Option<&AllocationRecord>,
) -> Result<Arc<Submission>, SchedulerError> {
    if before.is_some() && is_planted(Fault::AdmittedOnce) {
        return Ok(asked.submission);
    }
    let user = asked.submission.user.clone();
    check_options_suit_kind(&asked.submission.kind, &asked.request().options)?;
    let account = resolve_account(site.policy, &user, asked.request().options.account.as_ref())?;
    if account != asked.request().options.account {
        request_mut(&mut asked).options.account = account;
    }
    let partitions = Partitions { site, user: &user, request: asked.request() };
    match (asked.request().options.within, asked.placement()) {
        (Some(reservation), _) => check_reservation(site, &user, reservation)?,
        (None, Some(placement)) => {
            partitions.check_limit()?;
            placement.nodes_taken(site.fleet).try_for_each(|(node, _)| partitions.check_node(node))?
        }
        (None, None) => {
            partitions.check_limit()?;
            if let Some(resources) = partitions.narrowed()? {
                request_mut(&mut asked).resources = resources;
            }
        }
    }
    check_stored_bytes(site, &asked, before)?;
    match (asked.placement(), before) {
        (Some(longer), Some(before)) => check_extension(site, &asked, longer, before)?,
        _ => check_possible(site, &asked)?,
    }
    if let Some(before) = before.filter(|_| asked.placement().is_none()) {
        check_may_wait_again(site, &asked, before)?;
    }
    Ok(asked.submission)
}

pub(crate) fn request_mut(allocation: &mut AllocationRecord) -> &mut Request {
    Arc::make_mut(&mut Arc::<Submission>::make_mut(&mut allocation.submission).request)
}

pub(crate) fn check_options_suit_kind(kind: &Kind, terms: &JobOptions) -> Result<(), SchedulerError> {
    let for_jobs = [
        (terms.within.is_some(), "lie inside another"),
        (terms.preemptible, "be preemptible"),
        (terms.array.is_some(), "be an array"),
        (terms.hold, "be held"),
    ];
    let cause = match for_jobs.into_iter().find(|(is_set, _)| *is_set && !kind.is_job()) {
        Some((_, what)) => format!("a reservation cannot {what}"),
        None if kind.is_job() && !terms.shared_with.is_empty() => "only a reservation can be shared".to_owned(),
        None => return Ok(()),
    };
    Err(InvalidRequest::Contradiction(cause).into())
}

fn resolve_account(policy: &Policy, user: &UserName, asked: Option<&Label>) -> Result<Option<Label>, SchedulerError> {
    let (accounts, own) = (&policy.sharing.accounts, policy.sharing.users.get(user));
    let Some(asked) = asked else {
        let listing = || accounts.iter().find(|(_, account)| account.users.contains(user)).map(|(name, _)| name);
        return Ok(own.and_then(|own| own.account.as_ref()).or_else(listing).cloned());
    };
    if accounts.is_empty() || accounts.get(asked).is_some_and(|account| account.is_open_to(user)) {
        return Ok(Some(asked.clone()));
    }
    let open = accounts.iter().filter(|(_, account)| account.is_open_to(user));
    match &Vec::from_iter(open.map(|(name, _)| name.as_str()).take(20))[..] {
        [] => refuse(format!("{user} may not use the account {asked}, or any other; leave it out")),
        open => refuse(format!("{user} may not use the account {asked}; choose from: {}", open.join(", "))),
    }
}

/// Its window bounds the limits of the jobs inside it, so the policy's do not.
fn check_reservation(site: PlanContext, user: &UserName, id: AllocationId) -> Result<(), SchedulerError> {
    let reservation = site.ledger.allocation(id).ok_or(SchedulerError::NotLive(id))?;
    let wrong_state =
        |cause: String| Err(SchedulerError::WrongState(format!("allocation {id} cannot take jobs: {cause}")));
    if reservation.submission.kind != Kind::Reservation {
        return wrong_state("it is not a reservation".into());
    }
    if !crate::share::access::may_enter(reservation, user) {
        return Err(SchedulerError::NotOwner { id, owner: reservation.submission.user.clone() });
    }
    if reservation.outcome().is_some() || reservation.placement().is_none() {
        return wrong_state(format!("it is {}", reservation.state()));
    }
    Ok(())
}

fn check_stored_bytes(
    site: PlanContext,
    asked: &AllocationRecord,
    before: Option<&AllocationRecord>,
) -> Result<(), SchedulerError> {
    match before.is_some_and(AllocationRecord::is_live) {
        true => Ok(()),
        false => check_script_quota(site, &asked.submission.user, asked.own_work_bytes()),
    }
}

/// Refuses to store `more` bytes of a user's scripts, arguments and environments past the bound.
pub(crate) fn check_script_quota(site: PlanContext, user: &UserName, more: u64) -> Result<(), SchedulerError> {
    let (bounds, stored) = (site.policy.bounds, site.ledger.quota_usage(&Payer::User(user.clone())).work_bytes);
    if more == 0 || stored + more <= bounds.script_bytes_per_user() {
        return Ok(());
    }
    refuse(format!(
        "the scripts and environments of {user}'s jobs may take {} MiB (bounds.script_mib_per_user), and take {} now; \
         wait for some to end, or submit an array, whose tasks share one",
        bounds.script_mib_per_user,
        stored.div_ceil(1 << 20)
    ))
}

/// Refuses what no amount of waiting would let run.
fn check_possible(site: PlanContext, asked: &AllocationRecord) -> Result<(), SchedulerError> {
    let placer = Placer::new(site, asked)?;
    let (search, Request { limit, options: terms, .. }) = (placer.search_with_advice()?, asked.request());
    let (first, last) = placer.starts().into_inner();
    match (terms.deadline.filter(|&deadline| first + *limit > deadline), terms.within) {
        (Some(deadline), _) => {
            return refuse(format!("with a limit of {limit} from {first}, it cannot end by its deadline, {deadline}"));
        }
        (_, Some(reservation)) if last < first => {
            let end = site.ledger.live(reservation)?.placement().map_or(first, |placement| placement.window.end);
            let cause = match end.since(first).millis() / 1000 {
                0 => format!("it ends at {end}, before the job could start"),
                left => format!("it has {} left, and the job needs {limit}", Span::from_secs(left)),
            };
            return Err(SchedulerError::NotInReservation { reservation, cause });
        }
        _ => {}
    }
    let Some(smallest) = placer.smallest_placement_over_caps(&search) else { return Ok(()) };
    let cap_below = |gpus| gpu_cap_violation(site.ledger, &asked.submission, gpus);
    match (smallest.gpu_count(), smallest.kept_gpus()) {
        (held, _) if let Some(cap) = cap_below(held) => refuse(format!("it would hold {held} GPUs, and {cap}")),
        (_, kept) if let Some(cap) = cap_below(kept) => refuse(format!(
            "with the cores and memory that it takes it would keep {} from others, and {cap}; ask for less of them",
            crate::placement::counted(kept, "GPU")
        )),
        _ => Ok(()),
    }
}

/// A new request is judged for these once it is known whether it starts at once.
fn check_may_wait_again(
    site: PlanContext,
    asked: &AllocationRecord,
    before: &AllocationRecord,
) -> Result<(), SchedulerError> {
    let is_new_to_it =
        !before.is_live() || before.request().options.dependencies != asked.request().options.dependencies;
    // Each task of an array has its own counterpart, so only that task would be cancelled.
    if let Readiness::Never(dependency) = site.ledger.readiness(asked, None)
        && is_new_to_it
        && asked.waiting_jobs() > 0
        && (asked.progress.is_none()
            || !matches!(dependency, berth_ledger::Dependency::AfterCorr(_))
            || site.ledger.fails_every_waiting_task(asked, dependency))
    {
        return Err(SchedulerError::WrongState(describe_unmeetable(dependency)));
    }
    let counted = |payer: &Payer| before.submission.payers().any(|it| it == *payer).then(|| before.waiting_jobs());
    let more =
        |payer: &Payer| Some(asked.waiting_jobs().saturating_sub(counted(payer).unwrap_or(0))).filter(|&it| it > 0);
    waiting_jobs_violation(site.ledger, &asked.submission, more)
        .map_or(Ok(()), |cap| refuse(format!("it would have to wait, and {cap}")))
}

/// The deadline, the caps and the bounds hold for the longer window as they did for the first.
fn check_extension(
    site: PlanContext,
    asked: &AllocationRecord,
    longer: &Placement,
    before: &AllocationRecord,
) -> Result<(), SchedulerError> {
    let (ledger, Some(shorter)) = (site.ledger, before.placement()) else { return Ok(()) };
    let end = asked.visible_window().map(|window| window.end);
    if let Some(deadline) = asked.request().options.deadline.filter(|&deadline| end > Some(deadline)) {
        return refuse(format!("it would end after its deadline, {deadline}"));
    }
    let extra = Window { start: shorter.window.end, end: longer.window.end };
    let kept_ahead = if asked.run().is_none() { asked.charged_milli_gpus() } else { 0 };
    let in_the_way = GpuCaps::of(ledger, asked, site.now)
        .violation(extra, longer)
        .or_else(|| gpu_hours_cap_violation(ledger, &asked.submission, kept_ahead, extra.length()))
        .or_else(|| gpu_hours_bound_violation(ledger, &asked.submission, kept_ahead, Some(asked.id), site.now))
        .or_else(|| reserved_time_violation(ledger, asked, longer, site.now));
    in_the_way.map_or(Ok(()), |cap| refuse(format!("allocation {} cannot be extended: {cap}", asked.id)))
}
