//! What each user and account has now, and what it has used lately.

use std::collections::BTreeSet;
use std::fmt;

use crate::indexes::set_membership;
use crate::{
    AllocationId, AllocationRecord, Kind, Label, Phase, Placement, Span, Start, Submission, Time, UserName, gpu_ms,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(UserName),
    Account(Label),
}

impl fmt::Display for Payer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name}"),
            Self::Account(name) => write!(f, "account {name}"),
        }
    }
}

impl Submission {
    /// Its user, then its account. Maintenance is nobody's.
    pub fn payers(&self) -> impl Iterator<Item = Payer> + use<> {
        let payers = [Some(Payer::User(self.user.clone())), self.request.options.account.clone().map(Payer::Account)];
        let counts = self.kind != Kind::Maintenance;
        payers.into_iter().flatten().filter(move |_| counts)
    }
}

/// A payer's live allocations, summed up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaUsage {
    pub waiting_jobs: u64,
    /// Future bookings that could have waited in the queue.
    pub bookings: u64,
    pub exact_windows: u64,
    /// These two count whole windows, without their margins.
    pub booked_gpu_ms: u128,
    pub started_gpu_ms: u128,
    /// Those of `bookings` that have GPUs, by their GPU time.
    pub bookings_by_size: BTreeSet<(u128, AllocationId)>,
    /// Those that keep any part of a GPU, booked or started.
    pub with_gpus: BTreeSet<AllocationId>,
    /// Reservations that have their window, and booked jobs that asked for a time or a delay. None lies inside another.
    pub pinned: BTreeSet<AllocationId>,
    /// Of their scripts, arguments and environments, with their steps'. An array's count once.
    pub work_bytes: u64,
}

impl QuotaUsage {
    pub(crate) const NONE: &Self = &Self {
        waiting_jobs: 0,
        bookings: 0,
        exact_windows: 0,
        booked_gpu_ms: 0,
        started_gpu_ms: 0,
        bookings_by_size: BTreeSet::new(),
        with_gpus: BTreeSet::new(),
        pinned: BTreeSet::new(),
        work_bytes: 0,
    };

    pub(crate) fn update(&mut self, allocation: &AllocationRecord, present: bool) {
        fn change<T: std::ops::AddAssign + std::ops::SubAssign>(sum: &mut T, amount: T, present: bool) {
            if present { *sum += amount } else { *sum -= amount }
        }
        let is_booked = matches!(allocation.phase, Phase::Booked(_));
        let is_exact = matches!(allocation.request().start, Start::At(_));
        change(&mut self.waiting_jobs, allocation.waiting_jobs(), present);
        let of_steps: u64 =
            allocation.run().iter().flat_map(|run| &run.steps).map(|step| u64::from(step.work_bytes)).sum();
        change(&mut self.work_bytes, allocation.own_work_bytes() + of_steps, present);
        change(if is_exact { &mut self.exact_windows } else { &mut self.bookings }, is_booked.into(), present);
        let Some(placement) = allocation.charged_placement().filter(|_| allocation.is_live()) else { return };
        let request = allocation.request();
        let names_a_time = request.start != Start::Earliest || request.options.dependencies.delays().next().is_some();
        if !allocation.submission.kind.is_job() || is_booked && names_a_time {
            set_membership(&mut self.pinned, allocation.id, present);
        }
        if placement.kept_milli_gpus() > 0 {
            set_membership(&mut self.with_gpus, allocation.id, present);
        }
        let gpu_ms = gpu_ms(placement.kept_milli_gpus(), request.limit.min(placement.window.length()));
        change(if is_booked { &mut self.booked_gpu_ms } else { &mut self.started_gpu_ms }, gpu_ms, present);
        if is_booked && !is_exact && gpu_ms > 0 {
            set_membership(&mut self.bookings_by_size, (gpu_ms, allocation.id), present);
        }
    }
}

impl AllocationRecord {
    /// A job inside a reservation is paid for with the reservation.
    fn charged_placement(&self) -> Option<&Placement> {
        self.placement().filter(|_| self.request().options.within.is_none()).map(AsRef::as_ref)
    }

    /// The GPUs that it keeps from others, in thousandths.
    pub fn charged_milli_gpus(&self) -> u64 {
        self.charged_placement().map_or(0, Placement::kept_milli_gpus)
    }

    /// For an array, the tasks that have not left it.
    pub fn waiting_jobs(&self) -> u64 {
        match &self.progress {
            Some(progress) if self.is_live() => progress.waiting.len(),
            _ => matches!(self.phase, Phase::Queued | Phase::Booked(_)).into(),
        }
    }

    /// A task's are its array's.
    pub fn own_work_bytes(&self) -> u64 {
        if self.request().options.task.is_some() { 0 } else { self.submission.work_bytes.into() }
    }
}

/// GPU time used, which fades by half in each half-life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub gpu_ms: u64,
    pub at: Time,
}

impl Charge {
    /// In whole numbers, so that every replica stores the same.
    pub fn decayed_to(self, now: Time, half_life: Span) -> Self {
        const FRACTION_BITS: u32 = 16;
        let ticks = |time: Time| (i128::from(time.millis()) << FRACTION_BITS) / i128::from(half_life.millis().max(1));
        let elapsed = (ticks(now) - ticks(self.at)).max(0);
        let halvings = u32::try_from(elapsed >> FRACTION_BITS).unwrap_or(u32::MAX);
        let mut left = u128::from(self.gpu_ms.checked_shr(halvings).unwrap_or(0));
        // Each bit of the fraction halves by the square root of the one before, in units of 2^-48.
        let mut factor: u128 = 1 << 47;
        for bit in (0..FRACTION_BITS).rev() {
            factor = (factor << 48).isqrt();
            left = if elapsed >> bit & 1 == 1 { (left * factor) >> 48 } else { left };
        }
        Self { gpu_ms: left as u64, at: now.max(self.at) }
    }
}
