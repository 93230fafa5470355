//! Caps on the GPUs that a user or an account holds at once, which hold at every future instant.

use std::collections::BTreeSet;

use berth_ledger::{AllocationRecord, Fleet, Ledger, Payer, Placement, Time, Window};

use crate::placer::Usable;

/// The GPUs that a request's user and account hold over time, for those of them that have a cap.
pub(crate) struct GpuCaps(Vec<Capped>);

struct Capped {
    most: u64,
    /// From each time until the next, ascending. The last has none.
    held: Vec<(Time, u64)>,
}

impl GpuCaps {
    /// Leaves out the allocation's own GPUs, and those of preemptible jobs once they could have given way.
    pub fn of(ledger: &Ledger, own: &AllocationRecord, now: Time) -> Self {
        let capped = |payer: Payer| {
            let most = ledger.policy().sharing.entitlement(&payer).caps.gpus?;
            let others = ledger.standing(&payer).with_gpus.iter().filter(|&&id| id != own.id);
            let mut edges = Vec::new();
            for other in others.filter_map(|&id| ledger.allocation(id)) {
                let Some(Placement { window, .. }) = other.placement().map(AsRef::as_ref) else { continue };
                let gone = other.could_be_gone_by(now).unwrap_or(window.end);
                let gpus = other.charged_gpus() as i64;
                edges.extend([(window.start, gpus), (gone, -gpus)]);
            }
            edges.sort_unstable();
            let sums = edges.into_iter().scan(0, |sum: &mut i64, (time, change)| {
                *sum += change;
                Some((time, sum.unsigned_abs()))
            });
            Some(Capped { most, held: sums.collect() })
        };
        let is_own_expense = own.request().terms.within.is_none();
        Self(own.submission.payers().filter(|_| is_own_expense).filter_map(capped).collect())
    }

    /// The lowest of the caps.
    pub fn most(&self) -> u64 {
        self.0.iter().map(|capped| capped.most).min().unwrap_or(u64::MAX)
    }

    /// `window`'s start if that many more GPUs stay within the caps during it; otherwise a time before which they do not.
    pub fn first_allowed(&self, window: Window, gpus: u64) -> Option<Time> {
        let mut first = window.start;
        for Capped { most, held } in self.0.iter().filter(|_| gpus > 0) {
            let room = most.checked_sub(gpus)?;
            let is_full = |pair: &&[(Time, u64)]| {
                pair[0].1 > room && Window { start: pair[0].0, end: pair[1].0 }.overlaps(window)
            };
            first = held.windows(2).filter(is_full).map(|pair| pair[1].0).fold(first, Time::max);
        }
        Some(first)
    }
}

/// A placement with at most `most` GPUs; failing that, the number in the first that `find` gave, if it gave any.
///
/// A request for whole nodes, or for as many as are free, may take fewer GPUs on smaller or fewer nodes.
pub(crate) fn within_gpus(
    most: u64,
    fleet: &Fleet,
    find: impl Fn(Usable) -> Option<Placement>,
) -> Result<Placement, Option<u64>> {
    const TRIES: usize = 8;
    let mut placement = find(&|_| true).ok_or(None)?;
    let (at_first, mut too_large) = (Some(placement.gpu_count()), usize::MAX);
    for _ in 0..TRIES {
        if placement.gpu_count() <= most {
            return Ok(placement);
        }
        placement.shares.sort_by_key(|share| share.gpus.len());
        let (mut kept, mut gpus) = (BTreeSet::new(), 0);
        for share in &placement.shares {
            gpus += share.gpus.len() as u64;
            match fleet.node(share.node.as_str()) {
                Some(node) if gpus > most => too_large = too_large.min(node.spec.gpus.len()),
                _ => _ = kept.insert(share.node.clone()),
            }
        }
        placement = find(&|node| node.spec.gpus.len() < too_large || kept.contains(&node.spec.name)).ok_or(at_first)?;
    }
    Err(at_first)
}
