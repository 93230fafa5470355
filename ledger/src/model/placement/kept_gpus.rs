//! The GPUs that a placement keeps from others: those that it holds, and those that it leaves unusable.
//!
//! A GPU is useless without its part of the node's cores and memory. A job that holds half of either therefore keeps
//! half of the node's GPUs from others.

use std::collections::BTreeMap;

use super::proposal::{Claims, Placement};
use super::shares::Share;
use crate::base::{GpuAmount, Span, Window};
use crate::model::fleet::{Fleet, NodeSpec};

impl NodeSpec {
    /// Scales `whole` by the fraction of this node's cores or of its memory that the share takes, whichever is larger.
    pub fn prorate(&self, share: &Share, whole: u64) -> u64 {
        let part = |taken: u64, all: u64| (u128::from(whole) * u128::from(taken.min(all))).checked_div(all.into());
        let cores = part(share.cores.len().into(), self.bookable_cores().len().into());
        cores.max(part(share.memory_mib, self.memory_mib)).unwrap_or(0) as u64
    }

    pub fn kept_gpus(&self, share: &Share) -> GpuAmount {
        let left_unusable = GpuAmount::from_thousandths(self.prorate(share, self.all_gpus().thousandths()));
        left_unusable.max(GpuAmount::whole(share.gpus.len() as u64))
    }

    fn all_gpus(&self) -> GpuAmount {
        GpuAmount::whole(self.gpus.len() as u64)
    }
}

impl Placement {
    pub fn new(fleet: &Fleet, window: Window, margin: Span, shares: Vec<Share>, claims: Claims) -> Self {
        let mut placement = Self { window, margin, shares: shares.into(), claims, idled_gpus: GpuAmount::ZERO };
        let kept_on =
            |(node, share): (&NodeSpec, Option<&Share>)| share.map_or(node.all_gpus(), |it| node.kept_gpus(it));
        let kept: GpuAmount = placement.nodes_taken(fleet).map(kept_on).sum();
        placement.idled_gpus = kept - GpuAmount::whole(placement.gpu_count());
        placement
    }

    /// Each node that the placement takes, with its share there. A node in a group that is held whole has `None`.
    pub fn nodes_taken<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = (&'a NodeSpec, Option<&'a Share>)> {
        let in_groups = self.claims.groups.iter().flat_map(|group| fleet.nodes_within(&group.path));
        let in_groups = BTreeMap::from_iter(in_groups.map(|node| (&node.name, node)));
        let whole = Vec::from_iter(in_groups.values().map(|&node| (node, None)));
        let others = self.shares.iter().filter(move |share| !in_groups.contains_key(&share.node));
        others.filter_map(|share| Some((&fleet.node(share.node.as_str())?.spec, Some(share)))).chain(whole)
    }

    pub fn kept_gpus(&self) -> GpuAmount {
        GpuAmount::whole(self.gpu_count()) + self.idled_gpus
    }
}
