//! What each user and account holds or waits for now, as their caps and bounds count it.

use std::sync::LazyLock;

use imbl::OrdSet;

use super::kept_gpus::{GpuUse, KeptGpus};
use super::pinned::{Pinned, PinnedWindow};
use crate::base::AllocationId;
use crate::model::allocation::{AllocationRecord, Phase};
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
    pub gpus: KeptGpus,
    pub pinned: Pinned,
    /// The size of their scripts, arguments, environments and long lists, and their steps'. An array counts once.
    pub work_bytes: u64,
}

impl QuotaUsage {
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<QuotaUsage> = LazyLock::new(QuotaUsage::default);
        &NONE
    }

    /// Counts the new version of an allocation in the place of the old.
    pub(crate) fn replace(&mut self, versions @ [old, new]: [Option<&AllocationRecord>; 2]) {
        old.into_iter().for_each(|old| self.update(old, false));
        new.into_iter().for_each(|new| self.update(new, true));
        let [old, new] = versions.map(|version| version.and_then(GpuUse::of));
        if old != new {
            old.into_iter().for_each(|old| self.gpus.remove(old));
            new.into_iter().for_each(|new| self.gpus.add(new));
        }
        let [old, new] = versions.map(|version| version.and_then(PinnedWindow::of));
        if old != new {
            old.into_iter().for_each(|old| self.pinned.remove(old));
            new.into_iter().for_each(|new| self.pinned.add(new));
        }
    }

    /// Adds the allocation to the totals if `present` is true, and subtracts it otherwise.
    fn update(&mut self, allocation: &AllocationRecord, present: bool) {
        fn add_or_subtract<T: std::ops::AddAssign + std::ops::SubAssign>(sum: &mut T, amount: T, present: bool) {
            if present { *sum += amount } else { *sum -= amount }
        }
        let is_booked = matches!(allocation.phase, Phase::Booked(_));
        let is_exact = matches!(allocation.request().start, Start::At(_));
        add_or_subtract(&mut self.waiting_jobs, allocation.waiting_jobs(), present);
        let of_steps: u64 =
            allocation.run().iter().flat_map(|run| &run.steps).map(|step| u64::from(step.work_bytes)).sum();
        add_or_subtract(&mut self.work_bytes, allocation.counted_bytes() + of_steps, present);
        let booking_count = if is_exact { &mut self.exact_windows } else { &mut self.bookings };
        add_or_subtract(booking_count, is_booked.into(), present);
        let Some(placement) = allocation.charged_placement().filter(|_| allocation.is_live()) else { return };
        let gpu_ms = placement.kept_gpus().gpu_ms(allocation.request().limit.min(placement.window.length()));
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
