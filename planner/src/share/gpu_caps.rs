//! Caps on the GPUs that a user or an account keeps from others at once. They hold at every future instant.

use berth_ledger::{AllocationRecord, Ledger, Payer, Placement, Time, Window, max_milli_gpus_under_cap};

use super::violation::LimitViolation;

/// The GPUs that a request's user and account keep over time, for those of them that have a cap.
#[derive(Default)]
pub(crate) struct GpuCaps(Vec<CappedPayer>);

struct CappedPayer {
    payer: Payer,
    max_gpus: u64,
    /// The thousandths of GPUs that are kept from each time until the next, in order of time. The last entry has none.
    kept: Vec<(Time, u64)>,
}

impl CappedPayer {
    /// `None` if the payer has no cap.
    fn of(ledger: &Ledger, payer: Payer, own: &AllocationRecord, now: Time) -> Option<Self> {
        let max_gpus = ledger.policy().sharing.entitlement(&payer).caps.gpus?;
        let others = ledger.quota_usage(&payer).with_gpus.iter().filter(|&&id| id != own.id);
        let mut changes = Vec::new();
        for other in others.filter_map(|&id| ledger.allocation(id)) {
            let Some(placement) = other.placement() else { continue };
            let end = other.earliest_preempted_end(now).unwrap_or(placement.window.end);
            let milli_gpus = other.charged_milli_gpus() as i64;
            changes.extend([(placement.window.start, milli_gpus), (end, -milli_gpus)]);
        }
        changes.sort_unstable();
        let running_sums = changes.into_iter().scan(0, |sum: &mut i64, (time, change)| {
            *sum += change;
            Some((time, sum.unsigned_abs()))
        });
        Some(Self { payer, max_gpus, kept: running_sums.collect() })
    }

    /// As [`GpuCaps::first_allowed`], for this cap alone.
    fn first_allowed(&self, window: Window, placement: &Placement) -> Option<Time> {
        let wanted = placement.kept_milli_gpus();
        let room = max_milli_gpus_under_cap(self.max_gpus).checked_sub(wanted)?;
        let stretches = self.kept.array_windows().map(|&[(start, kept), (end, _)]| (Window { start, end }, kept));
        let too_full = stretches.filter(|&(stretch, kept)| wanted > 0 && kept > room && stretch.overlaps(window));
        Some(too_full.map(|(stretch, _)| stretch.end).fold(window.start, Time::max))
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

    /// Of the caps that the placement would pass during `window`, the one that holds it back longest.
    pub fn violation(&self, window: Window, placement: &Placement) -> Option<LimitViolation> {
        let firsts = self.0.iter().map(|capped| (capped.first_allowed(window, placement).unwrap_or(Time::MAX), capped));
        // Reversed, so that the user's cap wins a tie with the account's.
        let (_, capped) = firsts.filter(|(first, _)| *first > window.start).rev().max_by_key(|(first, _)| *first)?;
        Some(LimitViolation::Gpus(capped.payer.clone(), capped.max_gpus))
    }
}
