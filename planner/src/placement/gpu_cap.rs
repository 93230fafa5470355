//! Steers a search away from nodes on which a request would keep more GPUs than its cap allows.
//!
//! A request for whole nodes, or for as many as are free, may take fewer GPUs on smaller or fewer nodes. Any request
//! keeps fewer on a node that has more cores or memory for each GPU.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{Fleet, GpuAmount, NodeSpec, Placement};

use super::context::NodeFilter;
use super::effort::SEARCH_BUDGET;

const MAX_TRIES: usize = 8;

pub(super) enum CappedSearch {
    Within(Placement),
    /// Holds the first placement that was found, since none under the cap was.
    OverCap(Placement),
    NothingFound,
}

/// Calls `find` with ever narrower filters, until it gives a placement that keeps at most `max_gpus`.
pub(super) fn find_within_gpu_cap(
    max_gpus: Option<u64>,
    fleet: &Fleet,
    find: impl Fn(NodeFilter) -> Option<Placement>,
) -> CappedSearch {
    let Some(first) = find(&|_| true) else { return CappedSearch::NothingFound };
    let max_kept = GpuAmount::most_under_cap(max_gpus.unwrap_or(u64::MAX));
    if first.kept_gpus() <= max_kept {
        return CappedSearch::Within(first);
    }
    let mut placement = first.clone();
    // The shares that did not fit under the cap, by what each keeps and how many GPUs its node has.
    let mut too_large = BTreeMap::new();
    let budget = Budget::of(SEARCH_BUDGET / 2);
    for _ in (0..MAX_TRIES).take_while(|_| !budget.is_spent()) {
        let nodes = placement.shares.iter().filter_map(|share| Some((&fleet.node(share.node.as_str())?.spec, share)));
        let mut by_size = Vec::from_iter(nodes.map(|(node, share)| (node.kept_gpus(share), node, share)));
        by_size.sort_by_key(|(kept, ..)| *kept);
        // The smallest shares that fit under the cap together may stay. The other nodes must be replaced by better ones.
        let (mut affordable_nodes, mut total) = (BTreeSet::new(), GpuAmount::ZERO);
        for (kept, node, share) in by_size {
            total = total + kept;
            if total > max_kept {
                too_large.entry((kept, node.gpus.len())).or_insert_with(|| share.clone());
            } else {
                affordable_nodes.insert(node.name.clone());
            }
        }
        let keeps_less = |node: &NodeSpec| {
            work::count(Work::Hold, too_large.len());
            too_large.iter().all(|((kept, gpus), share)| node.gpus.len() < *gpus || node.kept_gpus(share) < *kept)
        };
        match find(&|node| keeps_less(&node.spec) || affordable_nodes.contains(&node.spec.name)) {
            Some(smaller) if smaller.kept_gpus() <= max_kept => return CappedSearch::Within(smaller),
            Some(other) => placement = other,
            None => break,
        }
    }
    CappedSearch::OverCap(first)
}
