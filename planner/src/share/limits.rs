//! The caps and bounds that refuse a request, or decide whether it is booked or waits in the queue.

use berth_ledger::{
    AllocationId, AllocationRecord, Caps, GpuAmount, Kind, Ledger, Payer, Placement, Span, Start, Submission, Time,
};

use super::reserved_time::reserved_time_violation;
use super::violation::LimitViolation;

pub(crate) const HOUR_MS: u128 = 3_600_000;
/// For a user whom the policy gives no such cap. It is twice the largest array.
const DEFAULT_WAITING_JOBS: u64 = 2_000_000;
/// A request is large if this many like it would pass the bound on GPU-hours.
const LARGE_REQUESTS_PER_BOUND: u128 = 16;

/// What keeps a request that holds nothing from being booked at `placement`: a cap if there is one, or else a bound.
///
/// `first_start` is the first start that the request allows. Only the bound on reserved time can prevent a start now.
pub(crate) fn booking_violation(
    ledger: &Ledger,
    allocation: &AllocationRecord,
    placement: &Placement,
    first_start: Time,
    now: Time,
) -> Option<LimitViolation> {
    let reserved = reserved_time_violation(ledger, allocation, placement, now);
    if reserved.is_some() || placement.window.start <= now {
        return reserved;
    }
    let (submission, request, horizon) =
        (&*allocation.submission, allocation.request(), ledger.policy().bounds.horizon);
    // A job inside a reservation uses GPUs that the reservation has been charged for.
    let gpus = if request.options.within.is_some() { GpuAmount::ZERO } else { placement.kept_gpus() };
    let is_beyond_horizon = !matches!(request.start, Start::At(_)) && placement.window.start > first_start + horizon;
    gpu_hours_cap_violation(ledger, submission, gpus, request.limit)
        .or_else(|| gpu_hours_bound_violation(ledger, submission, gpus, None, now))
        .or_else(|| booking_count_violation(ledger, submission))
        .or(is_beyond_horizon.then_some(LimitViolation::Horizon(horizon)))
}

/// Looks at the user's cap, and then at the account's.
fn first_exceeded_cap(
    ledger: &Ledger,
    submission: &Submission,
    cap: fn(Caps) -> Option<u64>,
    is_exceeded: impl Fn(&Payer, u64) -> bool,
) -> Option<(Payer, u64)> {
    submission.payers().find_map(|payer| {
        let max = cap(ledger.policy().sharing.entitlement(&payer).caps)?;
        is_exceeded(&payer, max).then_some((payer, max))
    })
}

/// The first cap that is lower than this many GPUs.
pub(crate) fn gpu_cap_violation(ledger: &Ledger, submission: &Submission, gpus: u64) -> Option<LimitViolation> {
    let (payer, max) = first_exceeded_cap(ledger, submission, |caps| caps.gpus, |_, max| gpus > max)?;
    Some(LimitViolation::Gpus(payer, max))
}

/// `uncounted` gives the jobs that the ledger has yet to count for a payer, or `None` if that payer is not to be judged.
pub(crate) fn waiting_jobs_violation(
    ledger: &Ledger,
    submission: &Submission,
    uncounted: impl Fn(&Payer) -> Option<u64>,
) -> Option<LimitViolation> {
    let is_exceeded =
        |payer: &Payer, max| uncounted(payer).is_some_and(|more| ledger.quota_usage(payer).waiting_jobs + more > max);
    if let Some((payer, max)) = first_exceeded_cap(ledger, submission, |caps| caps.waiting_jobs, is_exceeded) {
        return Some(LimitViolation::WaitingJobs(payer, max));
    }
    let user = Payer::User(submission.user.clone());
    let is_uncapped = ledger.policy().sharing.entitlement(&user).caps.waiting_jobs.is_none();
    (is_uncapped && is_exceeded(&user, DEFAULT_WAITING_JOBS))
        .then_some(LimitViolation::WaitingJobs(user, DEFAULT_WAITING_JOBS))
}

/// The cap that keeps this much more from being booked ahead. As with the cap on GPUs, part of one GPU passes no cap.
pub(crate) fn gpu_hours_cap_violation(
    ledger: &Ledger,
    submission: &Submission,
    gpus: GpuAmount,
    length: Span,
) -> Option<LimitViolation> {
    let more_gpu_ms = if gpus < GpuAmount::ONE { 0 } else { gpus.gpu_ms(length) };
    let is_exceeded = |payer: &Payer, max_hours: u64| {
        more_gpu_ms > 0 && ledger.quota_usage(payer).booked_gpu_ms + more_gpu_ms > u128::from(max_hours) * HOUR_MS
    };
    let (payer, max_hours) = first_exceeded_cap(ledger, submission, |caps| caps.gpu_hours_ahead, is_exceeded)?;
    Some(LimitViolation::GpuHoursAhead(payer, max_hours))
}

/// The bound that keeps any further request like this from being booked, wherever it would go.
pub(crate) fn booking_count_violation(ledger: &Ledger, submission: &Submission) -> Option<LimitViolation> {
    let (bounds, user) = (ledger.policy().bounds, Payer::User(submission.user.clone()));
    let usage = ledger.quota_usage(&user);
    if submission.kind == Kind::Maintenance {
        None
    } else if matches!(submission.request.start, Start::At(_)) {
        let max = bounds.exact_windows_per_user;
        (usage.exact_windows >= max).then_some(LimitViolation::ExactWindows(user, max))
    } else if usage.bookings >= bounds.bookings_per_user {
        Some(LimitViolation::UserBookings(user, bounds.bookings_per_user))
    } else if ledger.booked_by_start().len() as u64 >= bounds.bookings {
        Some(LimitViolation::AllBookings(bounds.bookings))
    } else {
        None
    }
}

/// Keeps a few large jobs from taking days of the calendar ahead of all the small ones that are yet to come. `own` is
/// the request's present booking, if it has one.
pub(crate) fn gpu_hours_bound_violation(
    ledger: &Ledger,
    submission: &Submission,
    gpus: GpuAmount,
    own: Option<AllocationId>,
    now: Time,
) -> Option<LimitViolation> {
    let request = &submission.request;
    let is_exempt = matches!(request.start, Start::At(_)) || request.options.within.is_some();
    if is_exempt { None } else { large_bookings_violation(ledger, submission, gpus.gpu_ms(request.limit), own, now) }
}

/// Whether the caps and the bound on GPU-hours let a submission's payers book this much more ahead.
pub(crate) fn has_hours_ahead(ledger: &Ledger, of: &Submission, gpus: GpuAmount, length: Span, now: Time) -> bool {
    gpu_hours_cap_violation(ledger, of, gpus, length).is_none()
        && large_bookings_violation(ledger, of, gpus.gpu_ms(length), None, now).is_none()
}

fn large_bookings_violation(
    ledger: &Ledger,
    submission: &Submission,
    gpu_ms: u128,
    own: Option<AllocationId>,
    now: Time,
) -> Option<LimitViolation> {
    let max_hours = ledger.policy().bounds.gpu_hours_per_user;
    let max_gpu_ms = u128::from(max_hours) * HOUR_MS;
    let min_large_gpu_ms = max_gpu_ms / LARGE_REQUESTS_PER_BOUND + 1;
    if gpu_ms < min_large_gpu_ms {
        return None;
    }
    // A job that asked to begin next month must not hold up its user's other work until then.
    let could_start_now = |id| {
        ledger
            .allocation(id)
            .is_some_and(|other| !matches!(other.request().start, Start::NotBefore(time) if time > now))
    };
    let user = Payer::User(submission.user.clone());
    let large = ledger.quota_usage(&user).bookings_by_size.range((min_large_gpu_ms, AllocationId(0))..);
    let counted = large.filter(|&&(_, id)| Some(id) != own && could_start_now(id));
    // That many large requests reach the bound, so further ones need not be looked at.
    let booked_gpu_ms: u128 = counted.take(LARGE_REQUESTS_PER_BOUND as usize).map(|(gpu_ms, _)| gpu_ms).sum();
    (booked_gpu_ms >= max_gpu_ms.max(1)).then_some(LimitViolation::UserGpuHours(user, max_hours))
}

/// Whether the one booking that may pass the bounds has been made.
pub(crate) fn is_overdrawn(ledger: &Ledger, now: Time) -> bool {
    let (bounds, bookings) = (ledger.policy().bounds, ledger.booked_by_start());
    let mut users = ledger.quota_usages().filter(|(payer, _)| matches!(payer, Payer::User(_))).map(|(_, usage)| usage);
    let mut far_ahead = ledger.waiting_by_start().iter().rev().take_while(|(start, _)| *start > now + bounds.horizon);
    // The horizon counts from the first start that a request allows.
    let is_beyond_horizon = |&(start, id): &(Time, AllocationId)| {
        ledger.allocation(id).is_some_and(|booked| match booked.request().start {
            Start::Earliest => booked.request().options.within.is_none(),
            Start::NotBefore(time) => start > time + bounds.horizon,
            Start::At(_) => false,
        })
    };
    bookings.len() as u64 > bounds.bookings
        || users.any(|user| user.bookings > bounds.bookings_per_user)
        || far_ahead.any(is_beyond_horizon)
}
