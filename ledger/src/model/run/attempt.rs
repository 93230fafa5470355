//! One attempt at using a placement, from its start until its last node is released.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::outcome::Exit;
use super::renewal::{GpuSwap, Renewal};
use super::step::{Step, StepShare};
use super::usage::Usage;
use crate::base::{Epoch, GpuUuid, NodeName, Span, Time};
use crate::model::placement::{Placement, Share};

/// One attempt at using a placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The cluster's life in which it started.
    pub epoch: Epoch,
    pub placement: Arc<Placement>,
    pub started: Time,
    /// When each share's node confirmed that the devices were free, or was given up on.
    pub released: Vec<Option<Time>>,
    /// True once a released node has said that it started a process.
    pub ran: bool,
    pub exit: Option<Exit>,
    /// Of the nodes released so far.
    pub usage: Usage,
    /// Steps that have not ended, without step 0.
    pub steps: Vec<Step>,
    pub last_step: u32,
    /// The last time at which one of its released nodes is known to have held it. Later time is not charged.
    pub confirmed_until: Option<Time>,
    /// When a restored ledger learnt of it from its nodes. That ledger saw no handover before then.
    pub recovered: Option<Time>,
    /// How far ledger time was behind when it started. Its window and its limit are longer by that much.
    pub clock_step: Span,
    /// Its command is to run on several nodes, and they have not all been heard to launch it.
    pub awaits_launch: bool,
    /// A preemptible job was to stop then. It has been given longer, but a node may not have heard of that in time.
    pub earlier_deadline: Option<Time>,
    /// Since when nothing has run in a reservation. It is kept only while the policy releases unused ones.
    pub unused_since: Option<Time>,
    /// A reservation's, oldest first.
    pub renewals: Vec<Renewal>,
    pub swaps: Vec<GpuSwap>,
}

impl Run {
    pub fn starting(epoch: Epoch, placement: Arc<Placement>, started: Time) -> Self {
        let released = vec![None; placement.shares.len()];
        let (usage, steps, vouched_until, recovered, last_step) = Default::default();
        Self {
            epoch,
            placement,
            started,
            released,
            ran: false,
            exit: None,
            usage,
            steps,
            last_step,
            confirmed_until: vouched_until,
            recovered,
            clock_step: Span::ZERO,
            awaits_launch: false,
            earlier_deadline: None,
            unused_since: None,
            renewals: Vec::new(),
            swaps: Vec::new(),
        }
    }

    /// Marks a share as free from `now` on. Its node is known to have held it until `held_until`.
    pub fn release(&mut self, share: usize, now: Time, held_until: Option<Time>) {
        self.released[share] = Some(now);
        self.confirmed_until = self.confirmed_until.max(held_until);
    }

    pub fn unreleased_shares(&self) -> impl Iterator<Item = &Share> {
        self.placement.shares.iter().zip(&self.released).filter(|(_, at)| at.is_none()).map(|(share, _)| share)
    }

    /// After a restore: skips every number that a forgotten step may have had.
    pub fn skip_step_numbers(&mut self) {
        const STEPS_SKIPPED_AT_RESTORE: u32 = 1_000_000;
        self.last_step = self.last_step.saturating_add(STEPS_SKIPPED_AT_RESTORE);
    }

    /// What its steps keep to themselves, by node.
    pub fn exclusive_step_shares(&self) -> BTreeMap<&NodeName, Vec<&StepShare>> {
        let mut kept = BTreeMap::<_, Vec<_>>::new();
        for (node, portion) in self.steps.iter().flat_map(Step::exclusive_shares) {
            kept.entry(node).or_default().push(portion);
        }
        kept
    }

    pub(crate) fn has_room_for(&self, step: &Step) -> bool {
        let kept = self.exclusive_step_shares();
        step.exclusive_shares()
            .all(|(node, own)| !kept.get(node).into_iter().flatten().any(|other| own.overlaps(other)))
    }

    pub fn renewal_on(&self, node: &NodeName) -> Option<&Renewal> {
        self.renewals.iter().rfind(|renewal| renewal.node == *node)
    }

    pub fn leaves_out(&self, node: &NodeName, gpu: &GpuUuid) -> bool {
        self.renewal_on(node).is_some_and(|renewal| renewal.left_out.contains(gpu))
    }

    pub fn has_step_on(&self, node: &NodeName) -> bool {
        self.steps.iter().flat_map(|step| &step.tasks).any(|(name, _)| name == node)
    }

    /// A share as its node's attempt has it.
    pub fn usable_share(&self, share: &Share) -> Share {
        let mut given = share.clone();
        given.gpus.retain(|gpu| !self.leaves_out(&share.node, &gpu.uuid));
        given.task_groups.retain(|_| given.gpus.len() == share.gpus.len());
        given
    }

    /// A portion of a share, with the positions that its GPUs have in [`usable_share`](Self::share_given).
    pub fn usable_step_share(&self, share: &Share, portion: &StepShare) -> StepShare {
        let given = (0..).zip(&share.gpus).filter(|(_, gpu)| !self.leaves_out(&share.node, &gpu.uuid));
        let gpus = (0..).zip(given).filter(|(_, (at, _))| portion.gpus.contains(*at)).map(|(at, _)| at).collect();
        StepShare { gpus, ..portion.clone() }
    }
}
