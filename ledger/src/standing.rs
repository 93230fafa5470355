//! What each user and account has now, and what it has used lately.

use std::collections::BTreeSet;
use std::fmt;

use crate::{AllocationId, AllocationRecord, Kind, Label, Phase, Span, Start, Submission, Time, UserName};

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
        let payers = [Some(Payer::User(self.user.clone())), self.request.terms.account.clone().map(Payer::Account)];
        let counts = self.kind != Kind::Maintenance;
        payers.into_iter().flatten().filter(move |_| counts)
    }
}

/// A payer's live allocations, summed up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub waiting_jobs: u64,
    /// Future bookings that could have waited in the queue.
    pub bookings: u64,
    pub exact_windows: u64,
    /// These two count whole windows, without their margins.
    pub booked_gpu_ms: u128,
    pub started_gpu_ms: u128,
    /// Those of `bookings` that have GPUs, by their GPU time.
    pub bookings_by_size: BTreeSet<(u128, AllocationId)>,
    /// Booked or started.
    pub with_gpus: BTreeSet<AllocationId>,
}

impl Standing {
    pub(crate) const NONE: &Self = &Self {
        waiting_jobs: 0,
        bookings: 0,
        exact_windows: 0,
        booked_gpu_ms: 0,
        started_gpu_ms: 0,
        bookings_by_size: BTreeSet::new(),
        with_gpus: BTreeSet::new(),
    };

    pub(crate) fn count(&mut self, allocation: &AllocationRecord, present: bool) {
        fn change<T: std::ops::AddAssign + std::ops::SubAssign>(sum: &mut T, amount: T, present: bool) {
            if present { *sum += amount } else { *sum -= amount }
        }
        let is_booked = matches!(allocation.phase, Phase::Booked(_));
        let is_exact = matches!(allocation.request().start, Start::At(_));
        let waiting = match &allocation.progress {
            Some(progress) => progress.waiting.len(),
            None => (is_booked || allocation.phase == Phase::Queued).into(),
        };
        change(&mut self.waiting_jobs, waiting, present);
        change(if is_exact { &mut self.exact_windows } else { &mut self.bookings }, is_booked.into(), present);
        let gpus = allocation.charged_gpus();
        let Some(placement) = allocation.placement().filter(|_| gpus > 0 && allocation.is_live()) else { return };
        let gpu_ms = u128::from(gpus) * u128::from(allocation.request().limit.min(placement.window.length()).millis());
        change(if is_booked { &mut self.booked_gpu_ms } else { &mut self.started_gpu_ms }, gpu_ms, present);
        if is_booked && !is_exact {
            let sized = (gpu_ms, allocation.id);
            let _ = if present { self.bookings_by_size.insert(sized) } else { self.bookings_by_size.remove(&sized) };
        }
        let _ = if present { self.with_gpus.insert(allocation.id) } else { self.with_gpus.remove(&allocation.id) };
    }
}

impl AllocationRecord {
    /// A job inside a reservation is paid for with the reservation.
    pub fn charged_gpus(&self) -> u64 {
        self.placement().filter(|_| self.request().terms.within.is_none()).map_or(0, |placement| placement.gpu_count())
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
    pub fn faded_to(self, now: Time, half_life: Span) -> Self {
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
