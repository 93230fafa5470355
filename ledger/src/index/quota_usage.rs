//! What each user and account has now, and what it has used lately.

use std::collections::BTreeSet;

use crate::base::AllocationId;
use crate::model::allocation::{AllocationRecord, Phase};
use crate::model::placement::gpu_ms;
use crate::model::request::Start;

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

pub(super) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    let _ = if present { set.insert(member) } else { set.remove(&member) };
}
