//! A step: a command that runs inside an allocation, on all or part of its devices.

use std::collections::BTreeSet;

use crate::base::{BitSet, NodeName};
use crate::model::placement::{Placement, Thread};

/// Step 0 is a job's own command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub number: u32,
    /// The number of tasks on each node. Ranks are numbered node by node, in this order.
    pub tasks: Vec<(NodeName, u32)>,
    /// One for each of its nodes. If empty, the step may use all that its allocation has there, and has nothing to
    /// itself.
    pub shares: Vec<StepShare>,
    pub cancelled: bool,
    /// The size of its command and environment, which are stored apart. 0 for step 0.
    pub work_bytes: u32,
}

/// A step's part of one share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepShare {
    /// The threads, which are divided equally among the step's tasks, in order. Empty means all of the share's threads.
    pub threads: Vec<Thread>,
    /// Positions in the share's GPUs.
    pub gpus: BitSet,
    /// 0 if the GPUs are not divided among the step's tasks.
    pub gpus_per_task: u32,
    /// If true, no other exclusive step has any of these devices.
    pub exclusive: bool,
}

impl StepShare {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let own = BTreeSet::from_iter(&self.threads);
        self.threads.is_empty()
            || other.threads.is_empty()
            || other.threads.iter().any(|thread| own.contains(thread))
            || !self.gpus.is_disjoint(&other.gpus)
    }
}

impl Step {
    pub fn total_tasks(&self) -> u32 {
        self.tasks.iter().map(|(_, tasks)| tasks).sum()
    }

    pub(super) fn exclusive_shares(&self) -> impl Iterator<Item = (&NodeName, &StepShare)> {
        self.tasks.iter().map(|(node, _)| node).zip(&self.shares).filter(|(_, step_share)| step_share.exclusive)
    }

    pub(crate) fn is_inside(&self, placement: &Placement) -> bool {
        let fits = |(position, (node, tasks)): (usize, &(NodeName, u32))| {
            let Some(share) = placement.shares.on(node) else { return false };
            let is_inside = |step_share: &StepShare| {
                step_share.gpus.is_subset(&BitSet::first_n(share.gpus.len() as u32))
                    && step_share.threads.iter().all(|thread| share.cores.contains(thread.core()))
            };
            *tasks > 0 && self.shares.get(position).is_none_or(is_inside)
        };
        let has_all_shares_or_none = self.shares.is_empty() || self.shares.len() == self.tasks.len();
        !self.tasks.is_empty() && has_all_shares_or_none && self.tasks.iter().enumerate().all(fits)
    }
}
