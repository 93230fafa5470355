//! The caps and bounds that refuse a request, or decide whether it is booked or waits in the queue.

use std::fmt;

use berth_ledger::{
    AllocationId, AllocationRecord, Kind, Ledger, MILLI_PER_GPU, Payer, Placement, Span, Start, Submission, Time,
    gpu_ms,
};

use super::reserved_time::reserved_time_violation;

pub(crate) const HOUR_MS: u128 = 3_600_000;
/// For a user whom the policy gives no such cap: twice the largest array.
const DEFAULT_WAITING_JOBS: u64 = 2_000_000;
/// A request is large if this many of its like would pass the bound on GPU-hours.
const LARGE_REQUESTS_PER_BOUND: u128 = 16;

/// A number of the policy that is in a request's way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitViolation {
    Gpus(Payer, u64),
    GpuHoursAhead(Payer, u64),
    WaitingJobs(Payer, u64),
    ExactWindows(Payer, u64),
    UserBookings(Payer, u64),
    UserGpuHours(Payer, u64),
    AllBookings(u64),
    Horizon(Span),
    /// `total` is what the user's windows would come to, as time of the whole fleet.
    ReservedTime {
        user: Payer,
        most: Span,
        total: Span,
    },
}

impl fmt::Display for LimitViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpus(payer, most) => {
                write!(f, "{payer} may hold {} at once", crate::placement::counted(*most, "GPU"))
            }
            Self::GpuHoursAhead(payer, most) => write!(f, "{payer} may have {most} GPU-hours booked ahead"),
            Self::UserGpuHours(payer, most) => write!(f, "{payer} has large jobs of {most} GPU-hours or more booked"),
            Self::WaitingJobs(payer, most) => write!(f, "{payer} may have {most} jobs waiting"),
            Self::ExactWindows(payer, most) => write!(f, "{payer} may have {most} future windows at an exact time"),
            Self::UserBookings(payer, most) => write!(f, "{payer} may have {most} future bookings"),
            Self::AllBookings(most) => write!(f, "the cluster keeps {most} future bookings"),
            Self::Horizon(most) => write!(f, "no start is promised more than {most} ahead"),
            Self::ReservedTime { user, most, total } => write!(
                f,
                "what is left of the reservations and set start times of {user} may come to {most} of the whole fleet \
                 (bounds.reserved_per_user_s), and would come to {total}, counting the gaps between windows"
            ),
        }
    }
}

impl LimitViolation {
    /// Whose it is, its key in the policy, and its value there.
    pub fn rule(&self) -> (Option<&Payer>, &'static str, u64) {
        match self {
            Self::Gpus(payer, most) => (Some(payer), "caps.gpus", *most),
            Self::GpuHoursAhead(payer, most) => (Some(payer), "caps.gpu_hours_ahead", *most),
            Self::WaitingJobs(payer, most) => (Some(payer), "caps.waiting_jobs", *most),
            Self::ExactWindows(payer, most) => (Some(payer), "bounds.exact_windows_per_user", *most),
            Self::UserBookings(payer, most) => (Some(payer), "bounds.bookings_per_user", *most),
            Self::UserGpuHours(payer, most) => (Some(payer), "bounds.gpu_hours_per_user", *most),
            Self::AllBookings(most) => (None, "bounds.bookings", *most),
            Self::Horizon(most) => (None, "bounds.horizon_s", most.millis() / 1000),
            Self::ReservedTime { user, most, .. } => (Some(user), "bounds.reserved_per_user_s", most.millis() / 1000),
        }
    }

    /// A bound may be passed by one booking at a time; a cap never is. The bound on GPU-hours needs no such exception,
    /// since it always admits a user's first large booking.
    pub fn is_bound(&self) -> bool {
        matches!(self, Self::UserBookings(..) | Self::AllBookings(_) | Self::Horizon(_))
    }
}

fn first_exceeded_cap<T: Copy>(
    ledger: &Ledger,
    submission: &Submission,
    cap: fn(berth_ledger::Caps) -> Option<T>,
    is_passed: impl Fn(&Payer, T) -> bool,
) -> Option<(Payer, T)> {
    let caps =
        submission.payers().filter_map(|payer| Some((cap(ledger.policy().sharing.entitlement(&payer).caps)?, payer)));
    caps.filter(|(most, payer)| is_passed(payer, *most)).map(|(most, payer)| (payer, most)).next()
}

/// The first cap that is lower than this many GPUs.
pub(crate) fn gpu_cap_violation(ledger: &Ledger, submission: &Submission, gpus: u64) -> Option<LimitViolation> {
    let passed = first_exceeded_cap(ledger, submission, |caps| caps.gpus, |_, most| gpus > most);
    passed.map(|(payer, most)| LimitViolation::Gpus(payer, most))
}

/// `more` gives the jobs that the ledger has yet to count for a payer, or `None` if that payer is not to be judged.
pub(crate) fn waiting_jobs_violation(
    ledger: &Ledger,
    submission: &Submission,
    more: impl Fn(&Payer) -> Option<u64>,
) -> Option<LimitViolation> {
    let is_passed =
        |payer: &Payer, most| more(payer).is_some_and(|more| ledger.quota_usage(payer).waiting_jobs + more > most);
    let user = Payer::User(submission.user.clone());
    let is_uncapped = ledger.policy().sharing.entitlement(&user).caps.waiting_jobs.is_none();
    first_exceeded_cap(ledger, submission, |caps| caps.waiting_jobs, is_passed)
        .or_else(|| (is_uncapped && is_passed(&user, DEFAULT_WAITING_JOBS)).then_some((user, DEFAULT_WAITING_JOBS)))
        .map(|(payer, most)| LimitViolation::WaitingJobs(payer, most))
}

/// What keeps this much more from being booked ahead. As with the cap on GPUs, a part of one passes no cap.
pub(crate) fn gpu_hours_cap_violation(
    ledger: &Ledger,
    submission: &Submission,
    milli_gpus: u64,
    length: Span,
) -> Option<LimitViolation> {
    let more_gpu_ms = if milli_gpus < MILLI_PER_GPU { 0 } else { gpu_ms(milli_gpus, length) };
    let is_passed = |payer: &Payer, most: u64| {
        more_gpu_ms > 0 && ledger.quota_usage(payer).booked_gpu_ms + more_gpu_ms > u128::from(most) * HOUR_MS
    };
    first_exceeded_cap(ledger, submission, |caps| caps.gpu_hours_ahead, is_passed)
        .map(|(payer, most)| LimitViolation::GpuHoursAhead(payer, most))
}

/// What keeps any further request like this from being booked, wherever it would go.
pub(crate) fn booking_count_violation(ledger: &Ledger, submission: &Submission) -> Option<LimitViolation> {
    let (bounds, user) = (ledger.policy().bounds, Payer::User(submission.user.clone()));
    let standing = ledger.quota_usage(&user);
    match submission.request.start {
        _ if submission.kind == Kind::Maintenance => None,
        Start::At(_) if standing.exact_windows >= bounds.exact_windows_per_user => {
            Some(LimitViolation::ExactWindows(user, bounds.exact_windows_per_user))
        }
        Start::At(_) => None,
        _ if standing.bookings >= bounds.bookings_per_user => {
            Some(LimitViolation::UserBookings(user, bounds.bookings_per_user))
        }
        _ if ledger.booked_by_start().len() as u64 >= bounds.bookings => {
            Some(LimitViolation::AllBookings(bounds.bookings))
        }
        _ => None,
    }
}

/// Keeps a few large jobs from taking days of the calendar ahead of all the small ones that are yet to come. `own` is
/// the request's present booking, if it has one.
pub(crate) fn gpu_hours_bound_violation(
    ledger: &Ledger,
    submission: &Submission,
    milli_gpus: u64,
    own: Option<AllocationId>,
    now: Time,
) -> Option<LimitViolation> {
    let (request, hours) = (&submission.request, ledger.policy().bounds.gpu_hours_per_user);
    let most = u128::from(hours) * HOUR_MS;
    let least_large = most / LARGE_REQUESTS_PER_BOUND + 1;
    let is_exempt = matches!(request.start, Start::At(_)) || request.options.within.is_some();
    if is_exempt || gpu_ms(milli_gpus, request.limit) < least_large {
        return None;
    }
    // One that asked to begin next month must not hold up its user's other work until then.
    let is_due = |id| {
        ledger.allocation(id).is_some_and(|it| !matches!(it.request().start, Start::NotBefore(time) if time > now))
    };
    let user = Payer::User(submission.user.clone());
    let large = ledger.quota_usage(&user).bookings_by_size.range((least_large, AllocationId(0))..);
    let booked: u128 = large.filter(|&&(_, id)| Some(id) != own && is_due(id)).map(|(gpu_ms, _)| gpu_ms).sum();
    (booked >= most.max(1)).then_some(LimitViolation::UserGpuHours(user, hours))
}

/// What keeps a request that holds nothing from being booked at `placement`: a cap if there is one, or else a bound.
/// `first_start` is the first that its terms allow. Only a reservation is restrained from starting now.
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
    let (submission, request, bounds) = (&*allocation.submission, allocation.request(), ledger.policy().bounds);
    let kept = if request.options.within.is_some() { 0 } else { placement.kept_milli_gpus() };
    let beyond_horizon =
        !matches!(request.start, Start::At(_)) && placement.window.start > first_start + bounds.horizon;
    gpu_hours_cap_violation(ledger, submission, kept, request.limit)
        .or_else(|| gpu_hours_bound_violation(ledger, submission, kept, None, now))
        .or_else(|| booking_count_violation(ledger, submission))
        .or(beyond_horizon.then_some(LimitViolation::Horizon(bounds.horizon)))
}

/// Whether the one booking that may pass the bounds has been made.
pub(crate) fn is_overdrawn(ledger: &Ledger, now: Time) -> bool {
    let bounds = ledger.policy().bounds;
    let mut users =
        ledger.quota_usages().filter(|(payer, _)| matches!(payer, Payer::User(_))).map(|(_, standing)| standing);
    let mut beyond_horizon =
        ledger.booked_by_start().iter().rev().take_while(|(start, _)| *start > now + bounds.horizon);
    ledger.booked_by_start().len() as u64 > bounds.bookings
        || users.any(|user| user.bookings > bounds.bookings_per_user)
        || beyond_horizon.any(|&(start, id)| {
            ledger.allocation(id).is_some_and(|booked| match booked.request().start {
                Start::Earliest => booked.request().options.within.is_none(),
                Start::NotBefore(time) => start > time + bounds.horizon,
                Start::At(_) => false,
            })
        })
}
