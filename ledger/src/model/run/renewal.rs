//! The records of a running reservation's repairs: renewed attempts on a node, and swapped GPUs.

use std::collections::BTreeSet;

use imbl::OrdMap;

use crate::base::{GpuUuid, NodeName, Time};

/// A new attempt of a running reservation on one of its nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub node: NodeName,
    /// The number of the node's new attempt.
    pub number: u32,
    /// Steps with a higher number than this run in the new attempt.
    pub after_step: u32,
    /// GPUs that the reservation still holds, but that the new attempt lacks because they were out of service.
    pub left_out: BTreeSet<GpuUuid>,
}

/// A reservation's renewals: node by node, and on each node oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renewals(OrdMap<NodeName, Vec<Renewal>>);

impl Renewals {
    /// Old renewals only say where the output of past steps is.
    const MAX_PER_NODE: usize = 8;

    pub fn on(&self, node: &NodeName) -> &[Renewal] {
        self.0.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Renewal> {
        self.0.values().flatten()
    }

    /// Drops the node's renewals in which no step ran, and its oldest if it has too many.
    pub(crate) fn add(&mut self, renewal: Renewal) {
        let on_node = self.0.entry(renewal.node.clone()).or_default();
        on_node.retain(|earlier| earlier.after_step < renewal.after_step);
        if on_node.len() >= Self::MAX_PER_NODE {
            on_node.remove(0);
        }
        on_node.push(renewal);
    }
}

impl From<Vec<Renewal>> for Renewals {
    fn from(renewals: Vec<Renewal>) -> Self {
        let mut by_node = OrdMap::<_, Vec<_>>::new();
        renewals.into_iter().for_each(|renewal| by_node.entry(renewal.node.clone()).or_default().push(renewal));
        Self(by_node)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuSwap {
    pub at: Time,
    pub node: NodeName,
    pub old: GpuUuid,
    pub new: GpuUuid,
}
