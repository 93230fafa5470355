//! Caps on the GPUs that a user or an account keeps from others at once. They hold at every future instant.

use berth_ledger::{AllocationRecord, GpuAmount, GpuTimeline, Ledger, Payer, Placement, Time, Window};

use super::violation::LimitViolation;

/// One question skips at most this many stretches of time in which a cap has too little room.
const MAX_STRETCHES_SKIPPED: usize = 64;

/// The GPUs that a request's user and account keep over time, for those of them that have a cap.
#[derive(Default)]
pub(crate) struct GpuCaps(Vec<CappedPayer>);

struct CappedPayer {
    payer: Payer,
    max_gpus: u64,
    kept: GpuTimeline,
}

impl CappedPayer {
    /// `None` if the payer has no cap.
    fn of(ledger: &Ledger, payer: Payer, own: &AllocationRecord, now: Time) -> Option<Self> {
        let max_gpus = ledger.policy().sharing.entitlement(&payer).caps.gpus?;
        let all = &ledger.quota_usage(&payer).gpus;
        // `own` may be the allocation as it would become, and the timeline has it as it is stored.
        let kept = match ledger.allocation(own.id).filter(|stored| stored.submission.payers().any(|it| it == payer)) {
            Some(stored) => all.without(stored).after_preemption(now),
            None => all.after_preemption(now),
        };
        Some(Self { payer, max_gpus, kept })
    }

    /// As [`GpuCaps::first_allowed`], for this cap alone.
    fn first_allowed(&self, mut window: Window, placement: &Placement) -> Option<Time> {
        let (wanted, max) = (placement.kept_gpus(), GpuAmount::most_under_cap(self.max_gpus));
        if wanted == GpuAmount::ZERO {
            return Some(window.start);
        }
        for _ in 0..MAX_STRETCHES_SKIPPED {
            let Some(later) = self.kept.end_of_excess(window, max - wanted) else { break };
            window = Window::starting(later, window.length());
        }
        (wanted <= max).then_some(window.start)
    }
}

impl GpuCaps {
    /// Leaves out the allocation's own GPUs, and those of preemptible jobs once they could have given way.
    pub fn of(ledger: &Ledger, own: &AllocationRecord, now: Time) -> Self {
        // The GPUs of a job inside a reservation count against the reservation's caps instead.
        if own.request().options.within.is_some() {
            return Self::default();
        }
        Self(own.submission.payers().filter_map(|payer| CappedPayer::of(ledger, payer, own, now)).collect())
    }

    pub fn lowest_cap(&self) -> Option<u64> {
        self.0.iter().map(|capped| capped.max_gpus).min()
    }

    /// `window`'s start if the placement stays within the caps during it, and otherwise a time before which it does not.
    /// `None` if it would pass a cap all by itself.
    pub fn first_allowed(&self, window: Window, placement: &Placement) -> Option<Time> {
        self.0.iter().try_fold(window.start, |first, capped| Some(first.max(capped.first_allowed(window, placement)?)))
    }

    /// A time from which the caps allow a placement of this size, however long its window is.
    pub fn always_allowed_from(&self, placement: &Placement) -> Time {
        let room = |capped: &CappedPayer| GpuAmount::most_under_cap(capped.max_gpus) - placement.kept_gpus();
        let ends = self.0.iter().filter_map(|capped| capped.kept.end_of_excess(Window::ALWAYS, room(capped)));
        ends.max().unwrap_or(Time::MIN)
    }

    /// Of the caps that the placement would pass during `window`, the one that holds it back longest.
    pub fn violation(&self, window: Window, placement: &Placement) -> Option<LimitViolation> {
        let firsts = self.0.iter().map(|capped| (capped.first_allowed(window, placement).unwrap_or(Time::MAX), capped));
        // Reversed, so that the user's cap wins a tie with the account's.
        let (_, capped) = firsts.filter(|(first, _)| *first > window.start).rev().max_by_key(|(first, _)| *first)?;
        Some(LimitViolation::Gpus(capped.payer.clone(), capped.max_gpus))
    }
}
