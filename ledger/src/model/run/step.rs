//! A command run inside an allocation, and the part of that allocation which it has.

use crate::base::{BitSet, NodeName};
use crate::model::placement::{Placement, Thread};

/// Step 0 is a job's own command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub number: u32,
    /// Ranks are numbered node by node, in this order.
    pub tasks: Vec<(NodeName, u32)>,
    /// One for each of its nodes. With none, it may use all that its allocation has there, and keeps nothing.
    pub shares: Vec<StepShare>,
    pub cancelled: bool,
    /// The size of its command and environment, which are stored apart. 0 for step 0.
    pub work_bytes: u32,
}

/// A step's part of one share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepShare {
    /// Divided equally among its tasks, in order. Empty means all of the share's.
    pub threads: Vec<Thread>,
    /// Positions in the share's GPUs.
    pub gpus: BitSet,
    /// 0 if they are not divided among its tasks.
    pub gpus_per_task: u32,
    /// No other exclusive portion has any of it.
    pub exclusive: bool,
}

impl StepShare {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.threads.is_empty()
            || other.threads.is_empty()
            || self.threads.iter().any(|thread| other.threads.contains(thread))
            || !self.gpus.is_disjoint(&other.gpus)
    }
}

impl Step {
    pub fn total_tasks(&self) -> u32 {
        self.tasks.iter().map(|(_, tasks)| tasks).sum()
    }

    pub(super) fn exclusive_shares(&self) -> impl Iterator<Item = (&NodeName, &StepShare)> {
        self.tasks.iter().map(|(node, _)| node).zip(&self.shares).filter(|(_, portion)| portion.exclusive)
    }

    pub(crate) fn is_inside(&self, placement: &Placement) -> bool {
        let fits = |(at, (node, tasks)): (usize, &(NodeName, u32))| {
            let Some(share) = placement.share_index(node).map(|index| &placement.shares[index]) else { return false };
            let is_inside = |portion: &StepShare| {
                portion.gpus.is_subset(&BitSet::first_n(share.gpus.len() as u32))
                    && portion.threads.iter().all(|thread| share.cores.contains(thread.core()))
            };
            *tasks > 0 && self.shares.get(at).is_none_or(is_inside)
        };
        !self.tasks.is_empty()
            && [0, self.tasks.len()].contains(&self.shares.len())
            && self.tasks.iter().enumerate().all(fits)
    }
}
