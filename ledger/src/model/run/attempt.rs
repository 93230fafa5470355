//! One attempt at using a placement, from its start until its last node is released.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::outcome::Exit;
use super::releases::Releases;
use super::renewal::{GpuSwap, Renewal, Renewals};
use super::step::{Step, StepShare};
use super::usage::Usage;
use crate::base::{BitSet, Epoch, GpuUuid, NodeName, Span, Time};
use crate::model::placement::{Placement, Share};

/// One attempt at using a placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The epoch in which it started.
    pub epoch: Epoch,
    pub placement: Arc<Placement>,
    pub started: Time,
    pub released: Releases,
    /// True once a released node has said that it started a process.
    pub ran: bool,
    pub exit: Option<Exit>,
    /// What it used on the nodes that have been released so far.
    pub usage: Usage,
    /// Steps that have not ended, without step 0.
    pub steps: Vec<Arc<Step>>,
    pub last_step: u32,
    /// The last time at which one of its released nodes is known to have held it. Later time is not charged.
    pub confirmed_until: Option<Time>,
    /// If it was recovered from its nodes after a restore, when that was. The restored ledger saw no handover before
    /// then.
    pub recovered: Option<Time>,
    /// How far ledger time was stepped forward after it started. Its window and its limit are longer by that much.
    pub clock_step: Span,
    /// Its command runs on several nodes, and not all of them have reported launching it.
    pub awaits_launch: bool,
    /// A preemptible job's former deadline. The job has been given longer, but a node may not have heard of that in
    /// time.
    pub earlier_deadline: Option<Time>,
    /// Since when nothing has run in a reservation. It is kept only while the policy releases unused ones.
    pub unused_since: Option<Time>,
    pub renewals: Renewals,
    pub swaps: Vec<GpuSwap>,
}

impl Run {
    pub fn starting(epoch: Epoch, placement: Arc<Placement>, started: Time) -> Self {
        let released = placement.shares.iter().map(|_| None).collect();
        Self {
            epoch,
            placement,
            started,
            released,
            ran: false,
            exit: None,
            usage: Usage::default(),
            steps: Vec::new(),
            last_step: 0,
            confirmed_until: None,
            recovered: None,
            clock_step: Span::ZERO,
            awaits_launch: false,
            earlier_deadline: None,
            unused_since: None,
            renewals: Renewals::default(),
            swaps: Vec::new(),
        }
    }

    /// Marks a share as free from `now` on. Its node is known to have held it until `held_until`.
    pub fn release(&mut self, share: usize, now: Time, held_until: Option<Time>) {
        self.released.set(share, now);
        self.confirmed_until = self.confirmed_until.max(held_until);
    }

    pub fn unreleased_shares(&self) -> impl Iterator<Item = &Share> {
        self.placement.shares.iter().zip(self.released.iter()).filter(|(_, at)| at.is_none()).map(|(share, _)| share)
    }

    /// After a restore: skips every number that a step missing from the backup may have had.
    pub fn skip_step_numbers(&mut self) {
        const STEPS_SKIPPED_AT_RESTORE: u32 = 1_000_000;
        self.last_step = self.last_step.saturating_add(STEPS_SKIPPED_AT_RESTORE);
    }

    /// The devices that its exclusive steps have, by node.
    pub fn exclusive_step_shares(&self) -> BTreeMap<&NodeName, Vec<&StepShare>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (node, step_share) in self.steps.iter().flat_map(|step| step.exclusive_shares()) {
            by_node.entry(node).or_default().push(step_share);
        }
        by_node
    }

    pub(crate) fn has_room_for(&self, step: &Step) -> bool {
        let by_node = self.exclusive_step_shares();
        step.exclusive_shares()
            .all(|(node, own)| !by_node.get(node).into_iter().flatten().any(|other| own.overlaps(other)))
    }

    pub fn renewal_on(&self, node: &NodeName) -> Option<&Renewal> {
        self.renewals.on(node).last()
    }

    pub fn leaves_out(&self, node: &NodeName, gpu: &GpuUuid) -> bool {
        self.renewal_on(node).is_some_and(|renewal| renewal.left_out.contains(gpu))
    }

    pub fn has_step_on(&self, node: &NodeName) -> bool {
        self.steps.iter().flat_map(|step| &step.tasks).any(|(name, _)| name == node)
    }

    /// The share without the GPUs that the node's present attempt leaves out.
    pub fn usable_share(&self, share: &Share) -> Share {
        let mut usable = share.clone();
        usable.gpus.retain(|gpu| !self.leaves_out(&share.node, &gpu.uuid));
        // Task groups name GPUs by position, and those positions are wrong once one is left out.
        if usable.gpus.len() < share.gpus.len() {
            usable.task_groups.clear();
        }
        usable
    }

    /// A step's part of a share, with its GPUs numbered by their positions in [`usable_share`](Self::usable_share).
    pub fn usable_step_share(&self, share: &Share, step_share: &StepShare) -> StepShare {
        let usable = (0..).zip(&share.gpus).filter(|(_, gpu)| !self.leaves_out(&share.node, &gpu.uuid));
        let mut gpus = BitSet::default();
        for (new_position, (old_position, _)) in (0..).zip(usable) {
            if step_share.gpus.contains(old_position) {
                gpus.insert(new_position);
            }
        }
        StepShare { gpus, ..step_share.clone() }
    }
}
