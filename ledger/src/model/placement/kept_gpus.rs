//! The GPUs that a placement keeps from others: those that it holds, and those that it leaves unusable.
//!
//! A GPU is useless without its part of the node's cores and memory. A job that holds half of either therefore keeps
//! half of the node's GPUs from others.

use super::shares::{Claims, Placement, Share};
use crate::base::{Span, Window};
use crate::model::fleet::{Fleet, NodeSpec};

/// Kept GPUs are counted in thousandths, so that many small jobs add up.
pub const MILLI_PER_GPU: u64 = 1000;

impl NodeSpec {
    /// Scales `whole` by the fraction of this node's cores or of its memory that the share takes, whichever is larger.
    pub fn prorate(&self, share: &Share, whole: u64) -> u64 {
        let part = |taken: u64, all: u64| (u128::from(whole) * u128::from(taken.min(all))).checked_div(all.into());
        let cores = part(share.cores.len().into(), self.bookable_cores().len().into());
        cores.max(part(share.memory_mib, self.memory_mib)).unwrap_or(0) as u64
    }

    pub fn kept_milli_gpus(&self, share: &Share) -> u64 {
        self.prorate(share, self.gpus.len() as u64 * MILLI_PER_GPU).max(share.gpus.len() as u64 * MILLI_PER_GPU)
    }
}

impl Placement {
    pub fn new(fleet: &Fleet, window: Window, margin: Span, shares: Vec<Share>, claims: Claims) -> Self {
        let mut placement = Self { window, margin, shares, claims, idled_milli_gpus: 0 };
        let kept_on = |(node, share): (&NodeSpec, Option<&Share>)| {
            share.map_or(node.gpus.len() as u64 * MILLI_PER_GPU, |share| node.kept_milli_gpus(share))
        };
        let kept: u64 = placement.nodes_taken(fleet).map(kept_on).sum();
        placement.idled_milli_gpus = kept.saturating_sub(placement.gpu_count() * MILLI_PER_GPU);
        placement
    }

    /// Each node that the placement takes, with its share there. A node in a group that is held whole has `None`.
    pub fn nodes_taken<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = (&'a NodeSpec, Option<&'a Share>)> {
        let groups = &self.claims.groups;
        let is_in_group =
            move |node: &NodeSpec| groups.iter().any(|group| group.path.contains(&fleet.graph().group_of(node)));
        let with_node = |share: &'a Share| Some((&fleet.node(share.node.as_str())?.spec, Some(share)));
        let outside_groups = self.shares.iter().filter_map(with_node).filter(move |(node, _)| !is_in_group(node));
        // Most placements hold no group, and must not pay for a walk over the fleet.
        let candidates = (!groups.is_empty()).then(|| fleet.nodes()).into_iter().flatten();
        let inside_groups = candidates.map(|node| &node.spec).filter(move |node| is_in_group(node));
        outside_groups.chain(inside_groups.map(|node| (node, None)))
    }

    pub fn kept_milli_gpus(&self) -> u64 {
        self.gpu_count() * MILLI_PER_GPU + self.idled_milli_gpus
    }

    /// The kept GPUs, rounded down to a whole number.
    pub fn kept_gpus(&self) -> u64 {
        self.kept_milli_gpus() / MILLI_PER_GPU
    }
}

/// The most thousandths of a GPU that a cap allows. A fraction is rounded down, so a small CPU job fits even under a
/// cap of zero.
pub fn max_milli_gpus_under_cap(cap: u64) -> u64 {
    cap.saturating_mul(MILLI_PER_GPU).saturating_add(MILLI_PER_GPU - 1)
}

/// The GPU-milliseconds that this many thousandths of a GPU add up to over `length`.
pub fn gpu_ms(milli_gpus: u64, length: Span) -> u128 {
    u128::from(milli_gpus) * u128::from(length.millis()) / u128::from(MILLI_PER_GPU)
}
