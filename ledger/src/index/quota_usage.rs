//! What each user and account holds or waits for now, as their caps and bounds count it.

use std::sync::LazyLock;

use imbl::OrdSet;

use crate::base::AllocationId;
use crate::model::allocation::{AllocationRecord, Phase};
use crate::model::placement::gpu_ms;
use crate::model::request::Start;

/// The totals of one payer's live allocations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaUsage {
    pub waiting_jobs: u64,
    /// Future bookings without an exact start, which could have waited in the queue.
    pub bookings: u64,
    pub exact_windows: u64,
    /// This and `started_gpu_ms` count whole windows, without their handover margins.
    pub booked_gpu_ms: u128,
    pub started_gpu_ms: u128,
    /// Those of `bookings` that have GPUs, by their GPU time.
    pub bookings_by_size: OrdSet<(u128, AllocationId)>,
    /// The booked or started allocations that keep any part of a GPU from others.
    pub with_gpus: OrdSet<AllocationId>,
    /// Reservations that have a window, and booked jobs that asked for a start time or a delay. Jobs inside
    /// reservations are left out.
    pub pinned: OrdSet<AllocationId>,
    /// The size of their scripts, arguments and environments, including those of their steps. An array counts once.
    pub work_bytes: u64,
}

impl QuotaUsage {
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<QuotaUsage> = LazyLock::new(QuotaUsage::default);
        &NONE
    }

    /// Adds the allocation to the totals if `present` is true, and subtracts it otherwise.
    pub(crate) fn update(&mut self, allocation: &AllocationRecord, present: bool) {
        fn add_or_subtract<T: std::ops::AddAssign + std::ops::SubAssign>(sum: &mut T, amount: T, present: bool) {
            if present { *sum += amount } else { *sum -= amount }
        }
        let is_booked = matches!(allocation.phase, Phase::Booked(_));
        let is_exact = matches!(allocation.request().start, Start::At(_));
        add_or_subtract(&mut self.waiting_jobs, allocation.waiting_jobs(), present);
        let of_steps: u64 =
            allocation.run().iter().flat_map(|run| &run.steps).map(|step| u64::from(step.work_bytes)).sum();
        add_or_subtract(&mut self.work_bytes, allocation.own_work_bytes() + of_steps, present);
        let booking_count = if is_exact { &mut self.exact_windows } else { &mut self.bookings };
        add_or_subtract(booking_count, is_booked.into(), present);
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
        let gpu_time = if is_booked { &mut self.booked_gpu_ms } else { &mut self.started_gpu_ms };
        add_or_subtract(gpu_time, gpu_ms, present);
        if is_booked && !is_exact && gpu_ms > 0 {
            set_membership(&mut self.bookings_by_size, (gpu_ms, allocation.id), present);
        }
    }
}

pub(super) fn set_membership<T: Ord + Clone>(set: &mut OrdSet<T>, member: T, present: bool) {
    let _ = if present { set.insert(member) } else { set.remove(&member) };
}
