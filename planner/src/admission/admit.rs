//! The checks that every request must pass before it may wait or run.

use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    AllocationId, AllocationRecord, Dependency, GpuAmount, InvalidRequest, JobOptions, Kind, Label, Ledger, Payer,
    Placement, Policy, Readiness, Request, Span, Submission, UserName, Window,
};

use super::first_booking::search_with_advice;
use super::partitions::Partitions;
use crate::error::{PolicyError, ReservationFitError, SchedulerError, StateError};
use crate::placement::{Placer, PlanContext};
use crate::share::{
    GpuCaps, gpu_cap_violation, gpu_hours_bound_violation, gpu_hours_cap_violation, may_enter, reserved_time_violation,
    waiting_jobs_violation,
};
use crate::wording::UnmeetableDependency;

/// How many accounts an error offers instead.
const MAX_ACCOUNTS_SHOWN: usize = 20;

/// `asked` is the allocation as it would become: queued, or for an extension with its longer window. `before` is how
/// it stands or ended, unless it is new. The result has its account, and keeps to the partitions that are open to it.
pub(crate) fn admit(
    context: PlanContext,
    mut asked: AllocationRecord,
    before: Option<&AllocationRecord>,
) -> Result<Arc<Submission>, SchedulerError> {
    if before.is_some() && is_planted(Fault::AdmittedOnce) {
        return Ok(asked.submission);
    }
    check_options_suit_kind(&asked.submission.kind, &asked.request().options)?;
    let account = resolve_account(context.policy, &asked.submission.user, asked.request().options.account.as_ref())?;
    if account != asked.request().options.account {
        request_mut(&mut asked).options.account = account;
    }
    match asked.request().options.within {
        // Its window bounds the limits of the jobs inside it, so the policy's limits do not.
        Some(reservation) => check_reservation(context.ledger, &asked.submission.user, reservation)?,
        None => keep_to_open_partitions(context, &mut asked)?,
    }
    // A live allocation is stored and counted already.
    let counted = before.filter(|before| before.is_live()).map_or(0, AllocationRecord::counted_bytes);
    check_script_quota(context, &asked.submission.user, asked.counted_bytes().saturating_sub(counted))?;
    match (asked.placement(), before) {
        (Some(longer), Some(before)) => check_extension(context, &asked, longer, before)?,
        (None, Some(before)) => {
            check_possible(context, &asked)?;
            check_may_wait_again(context.ledger, &asked, before)?;
        }
        (_, None) => check_possible(context, &asked)?,
    }
    Ok(asked.submission)
}

pub(crate) fn request_mut(allocation: &mut AllocationRecord) -> &mut Request {
    Arc::make_mut(&mut Arc::<Submission>::make_mut(&mut allocation.submission).request)
}

pub(crate) fn check_options_suit_kind(kind: &Kind, options: &JobOptions) -> Result<(), InvalidRequest> {
    Ok(options.check_for_kind(kind.is_job())?)
}

/// A request that names no account gets its user's own, or else the first that lists the user.
fn resolve_account(policy: &Policy, user: &UserName, asked: Option<&Label>) -> Result<Option<Label>, PolicyError> {
    let accounts = &policy.sharing.accounts;
    let Some(asked) = asked else {
        let own = policy.sharing.users.get(user).and_then(|rules| rules.account.as_ref());
        let first_listing = || accounts.iter().find(|(_, account)| account.users.contains(user)).map(|(name, _)| name);
        return Ok(own.or_else(first_listing).cloned());
    };
    if accounts.is_empty() || accounts.get(asked).is_some_and(|account| account.is_open_to(user)) {
        return Ok(Some(asked.clone()));
    }
    let open = accounts.iter().filter(|(_, account)| account.is_open_to(user));
    let open = Vec::from_iter(open.map(|(name, _)| name.clone()).take(MAX_ACCOUNTS_SHOWN));
    let (user, asked) = (user.clone(), asked.clone());
    Err(if open.is_empty() {
        PolicyError::NoAccountOpen { user, asked }
    } else {
        PolicyError::AccountClosed { user, asked, open }
    })
}

fn check_reservation(ledger: &Ledger, user: &UserName, id: AllocationId) -> Result<(), SchedulerError> {
    let reservation = ledger.allocation(id).ok_or(SchedulerError::NotLive(id))?;
    if reservation.submission.kind != Kind::Reservation {
        return Err(StateError::NotAReservation(id).into());
    }
    if !may_enter(reservation, user) {
        return Err(SchedulerError::NotOwner { id, owner: reservation.submission.user.clone() });
    }
    if reservation.outcome().is_some() || reservation.placement().is_none() {
        return Err(StateError::ReservationNotOpen { id, state: reservation.state() }.into());
    }
    Ok(())
}

/// A request that has yet to be placed is narrowed to the open partitions. One that has its nodes must be on open ones.
fn keep_to_open_partitions(context: PlanContext, asked: &mut AllocationRecord) -> Result<(), SchedulerError> {
    let partitions = Partitions { context, user: &asked.submission.user, request: asked.request() };
    partitions.check_limit()?;
    if let Some(placement) = asked.placement() {
        return placement.nodes_taken(context.fleet).try_for_each(|(node, _)| partitions.check_node(node));
    }
    if let Some(resources) = partitions.narrowed()? {
        request_mut(asked).resources = resources.into();
    }
    Ok(())
}

/// Refuses to store `more` bytes of a user's scripts, arguments and environments past the bound.
pub(crate) fn check_script_quota(context: PlanContext, user: &UserName, more: u64) -> Result<(), PolicyError> {
    let (bounds, stored) = (context.policy.bounds, context.ledger.quota_usage(&Payer::User(user.clone())).work_bytes);
    if more == 0 || stored + more <= bounds.script_bytes_per_user() {
        return Ok(());
    }
    let (max_mib, used_mib) = (bounds.script_mib_per_user, stored.div_ceil(1 << 20));
    Err(PolicyError::ScriptQuota { user: user.clone(), max_mib, used_mib })
}

/// Refuses what no amount of waiting would let run.
fn check_possible(context: PlanContext, asked: &AllocationRecord) -> Result<(), SchedulerError> {
    let placer = Placer::new(context, asked)?;
    let search = search_with_advice(&placer, asked.request())?;
    let &Request { limit, ref options, .. } = asked.request();
    let (first_start, last_start) = placer.starts().into_inner();
    if let Some(deadline) = options.deadline.filter(|&deadline| first_start + limit > deadline) {
        return Err(PolicyError::CannotMeetDeadline { limit, first_start, deadline }.into());
    }
    if let Some(reservation) = options.within.filter(|_| last_start < first_start) {
        let end = context.ledger.live(reservation)?.placement().map_or(first_start, |placement| placement.window.end);
        let cause = match end.since(first_start).millis() / 1000 {
            0 => ReservationFitError::EndsTooSoon { end },
            left_s => ReservationFitError::TooLittleTime { left: Span::from_secs(left_s), needed: limit },
        };
        return Err(SchedulerError::NotInReservation { reservation, cause });
    }
    match placer.smallest_placement_over_caps(&search) {
        Some(smallest) => Ok(check_gpu_caps(context.ledger, &asked.submission, &smallest)?),
        None => Ok(()),
    }
}

fn check_gpu_caps(ledger: &Ledger, submission: &Submission, placement: &Placement) -> Result<(), PolicyError> {
    let (held, kept) = (placement.gpu_count(), placement.kept_gpus().rounded_down());
    if let Some(cap) = gpu_cap_violation(ledger, submission, held) {
        Err(PolicyError::HoldsTooManyGpus { gpus: held, cap })
    } else if let Some(cap) = gpu_cap_violation(ledger, submission, kept) {
        Err(PolicyError::KeepsTooManyGpus { gpus: kept, cap })
    } else {
        Ok(())
    }
}

/// For an update or a requeue. A new request is judged for these once it is known whether it starts at once.
fn check_may_wait_again(
    ledger: &Ledger,
    asked: &AllocationRecord,
    before: &AllocationRecord,
) -> Result<(), SchedulerError> {
    let has_new_dependencies =
        !before.is_live() || before.request().options.dependencies != asked.request().options.dependencies;
    if let Readiness::Never(dependency) = ledger.readiness(asked, None)
        && has_new_dependencies
        && asked.waiting_jobs() > 0
    {
        // If each task of an array has its own counterpart, only some of the tasks may be affected.
        let is_per_task = asked.progress.is_some() && matches!(dependency, Dependency::AfterCorr(_));
        if !is_per_task || ledger.fails_every_waiting_task(asked, dependency) {
            return Err(StateError::Unmeetable(UnmeetableDependency(dependency)).into());
        }
    }
    let uncounted = |payer: &Payer| {
        let counted = if before.submission.payers().any(|old| old == *payer) { before.waiting_jobs() } else { 0 };
        Some(asked.waiting_jobs().saturating_sub(counted)).filter(|&more| more > 0)
    };
    match waiting_jobs_violation(ledger, &asked.submission, uncounted) {
        Some(cap) => Err(PolicyError::TooManyWaiting(cap).into()),
        None => Ok(()),
    }
}

/// The deadline, the caps and the bounds hold for the longer window as they did for the first.
fn check_extension(
    context: PlanContext,
    asked: &AllocationRecord,
    longer: &Placement,
    before: &AllocationRecord,
) -> Result<(), PolicyError> {
    let PlanContext { ledger, now, .. } = context;
    let Some(shorter) = before.placement() else { return Ok(()) };
    let end = asked.visible_window().map(|window| window.end);
    if let Some(deadline) = asked.request().options.deadline.filter(|&deadline| end > Some(deadline)) {
        return Err(PolicyError::ExtendsPastDeadline { deadline });
    }
    let extra = Window { start: shorter.window.end, end: longer.window.end };
    let gpus_ahead = if asked.run().is_none() { asked.charged_gpus() } else { GpuAmount::ZERO };
    let violation = GpuCaps::of(ledger, asked, now)
        .violation(extra, longer)
        .or_else(|| gpu_hours_cap_violation(ledger, &asked.submission, gpus_ahead, extra.length()))
        .or_else(|| gpu_hours_bound_violation(ledger, &asked.submission, gpus_ahead, Some(asked.id), now))
        .or_else(|| reserved_time_violation(ledger, asked, longer, now));
    violation.map_or(Ok(()), |limit| Err(PolicyError::ExtendsPastLimit { id: asked.id, limit }))
}
