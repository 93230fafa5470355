//! Caps on the GPUs that a user or an account keeps from others at once, which hold at every future instant.

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationRecord, Fleet, Ledger, NodeSpec, Payer, Placement, Time, Window, max_milli_gpus_under_cap,
};

use crate::LimitViolation;
use crate::placement::placer::NodeFilter;

/// The GPUs that a request's user and account keep over time, for those of them that have a cap.
#[derive(Default)]
pub(crate) struct GpuCaps(Vec<CappedPayer>);

struct CappedPayer {
    payer: Payer,
    most: u64,
    /// In thousandths, from each time until the next, ascending. The last has none.
    kept: Vec<(Time, u64)>,
}

impl CappedPayer {
    /// `window`'s start if the placement stays within the cap during it; otherwise a time before which it does not.
    fn first_allowed(&self, window: Window, placement: &Placement) -> Option<Time> {
        let wanted = placement.kept_milli_gpus();
        let room = max_milli_gpus_under_cap(self.most).checked_sub(wanted)?;
        let is_full = |pair: &&[(Time, u64)]| {
            wanted > 0 && pair[0].1 > room && Window { start: pair[0].0, end: pair[1].0 }.overlaps(window)
        };
        Some(self.kept.windows(2).filter(is_full).map(|pair| pair[1].0).fold(window.start, Time::max))
    }
}

impl GpuCaps {
    /// Leaves out the allocation's own GPUs, and those of preemptible jobs once they could have given way.
    pub fn of(ledger: &Ledger, own: &AllocationRecord, now: Time) -> Self {
        let capped = |payer: Payer| {
            let most = ledger.policy().sharing.entitlement(&payer).caps.gpus?;
            let others = ledger.quota_usage(&payer).with_gpus.iter().filter(|&&id| id != own.id);
            let mut edges = Vec::new();
            for other in others.filter_map(|&id| ledger.allocation(id)) {
                let Some(Placement { window, .. }) = other.placement().map(AsRef::as_ref) else { continue };
                let gone = other.earliest_preempted_end(now).unwrap_or(window.end);
                let kept = other.charged_milli_gpus() as i64;
                edges.extend([(window.start, kept), (gone, -kept)]);
            }
            edges.sort_unstable();
            let sums = edges.into_iter().scan(0, |sum: &mut i64, (time, change)| {
                *sum += change;
                Some((time, sum.unsigned_abs()))
            });
            Some(CappedPayer { payer, most, kept: sums.collect() })
        };
        let is_own_expense = own.request().options.within.is_none();
        Self(own.submission.payers().filter(|_| is_own_expense).filter_map(capped).collect())
    }

    /// The lowest of the caps.
    pub fn most(&self) -> Option<u64> {
        self.0.iter().map(|capped| capped.most).min()
    }

    /// `window`'s start if the placement stays within the caps during it; otherwise a time before which it does not.
    pub fn first_allowed(&self, window: Window, placement: &Placement) -> Option<Time> {
        self.0.iter().try_fold(window.start, |first, capped| Some(first.max(capped.first_allowed(window, placement)?)))
    }

    /// Of the caps that the placement would pass during `window`, the one that holds it back longest.
    pub fn violation(&self, window: Window, placement: &Placement) -> Option<LimitViolation> {
        let firsts = self.0.iter().map(|it| (it.first_allowed(window, placement).unwrap_or(Time::MAX), it));
        let (_, capped) = firsts.filter(|(first, _)| *first > window.start).rev().max_by_key(|(first, _)| *first)?;
        Some(LimitViolation::Gpus(capped.payer.clone(), capped.most))
    }
}

/// A placement that keeps at most `most` GPUs; failing that, the first that `find` gave, if it gave any.
///
/// A request for whole nodes, or for as many as are free, may take fewer GPUs on smaller or fewer nodes. Any
/// request keeps fewer on a node that has more cores or memory for each GPU.
pub(crate) fn find_within_gpu_cap(
    most: Option<u64>,
    fleet: &Fleet,
    find: impl Fn(NodeFilter) -> Option<Placement>,
) -> Result<Placement, Option<Placement>> {
    const MAX_TRIES: usize = 8;
    let first = find(&|_| true).ok_or(None)?;
    let room = max_milli_gpus_under_cap(most.unwrap_or(u64::MAX));
    if first.kept_milli_gpus() <= room {
        return Ok(first);
    }
    let (mut placement, mut too_large) = (first.clone(), Vec::new());
    for _ in 0..MAX_TRIES {
        let nodes = placement.shares.iter().filter_map(|share| Some((&fleet.node(share.node.as_str())?.spec, share)));
        let mut parts = Vec::from_iter(nodes.map(|(node, share)| (node.kept_milli_gpus(share), node, share)));
        parts.sort_by_key(|(part, ..)| *part);
        let (mut kept, mut sum) = (BTreeSet::new(), 0);
        for (part, node, share) in parts {
            sum += part;
            match sum > room {
                true => too_large.push((part, node.gpus.len(), share.clone())),
                false => _ = kept.insert(node.name.clone()),
            }
        }
        too_large.dedup_by_key(|(part, gpus, _)| (*part, *gpus));
        let keeps_less = |node: &NodeSpec| {
            too_large.iter().all(|(part, gpus, share)| node.gpus.len() < *gpus || node.kept_milli_gpus(share) < *part)
        };
        match find(&|node| keeps_less(&node.spec) || kept.contains(&node.spec.name)) {
            Some(smaller) if smaller.kept_milli_gpus() <= room => return Ok(smaller),
            Some(other) => placement = other,
            None => break,
        }
    }
    Err(Some(first))
}
