//! How a running reservation outlasts a fault: it swaps a GPU for another, or one of its nodes starts afresh.
//!
//! A node's attempt has a fixed set of GPUs, and runs nothing once it is released. So a reservation numbers its attempts
//! on each node apart, and a *renewal* replaces one of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::booking_rules::check_no_overlap;
use crate::rules::checked_allocation;
use crate::whole::layout_fits_node;
use crate::{
    Allocation, AllocationRecord, ApplyError, Devices, FitError, GpuUuid, HeldGpu, Kind, Ledger, NodeName, Phase, Run,
    Share, StepShare, Time,
};

/// For each node. The earlier ones only say where the output of past steps lies.
const MAX_RENEWALS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub node: NodeName,
    /// Of the node's new attempt.
    pub number: u32,
    /// Later steps run in it.
    pub after_step: u32,
    /// The reservation still holds these, but they were out of service, so the attempt lacks them.
    pub left_out: BTreeSet<GpuUuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuSwap {
    pub at: Time,
    pub node: NodeName,
    pub old: GpuUuid,
    pub new: GpuUuid,
}

impl Run {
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

impl AllocationRecord {
    /// The number of its present attempt on a node.
    pub fn attempt_on(&self, node: &NodeName) -> u32 {
        self.run().and_then(|run| run.renewal_on(node)).map_or(self.attempt, |renewal| renewal.number)
    }

    /// The number of the attempt on a node in which a step ran.
    pub fn attempt_of_step(&self, node: &NodeName, step: u32) -> u32 {
        let mut renewals = self.run().into_iter().flat_map(|run| &run.renewals);
        renewals.rfind(|it| it.node == *node && it.after_step < step).map_or(self.attempt, |renewal| renewal.number)
    }
}

/// The run of a reservation that has no step on `node`, and the position of its share there.
fn idle_reservation_run<'a>(
    record: &'a mut AllocationRecord,
    node: &NodeName,
) -> Result<(&'a mut Run, usize), ApplyError> {
    let illegal = illegal(record);
    match (&mut record.phase, &record.submission.kind) {
        (Phase::Running(run), Kind::Reservation) if !run.has_step_on(node) => {
            let at = run.placement.share_index(node).ok_or(illegal)?;
            Ok((run, at))
        }
        _ => Err(illegal),
    }
}

fn illegal(record: &AllocationRecord) -> ApplyError {
    ApplyError::IllegalTransition { id: record.id, state: record.state(), action: "change on that node" }
}

pub(crate) fn renew(mut record: AllocationRecord, renewal: &Renewal) -> Result<Allocation, ApplyError> {
    if renewal.number <= record.attempt_on(&renewal.node) {
        return Err(illegal(&record));
    }
    let (run, _) = idle_reservation_run(&mut record, &renewal.node)?;
    run.renewals.retain(|earlier| earlier.node != renewal.node || earlier.after_step < renewal.after_step);
    let on_node = Vec::from_iter((0..run.renewals.len()).filter(|&at| run.renewals[at].node == renewal.node));
    if on_node.len() >= MAX_RENEWALS {
        run.renewals.remove(on_node[0]);
    }
    run.renewals.push(renewal.clone());
    checked_allocation(record)
}

/// The new GPU is of the same type, and nobody has it now or during the window. No job inside has the old one.
pub(crate) fn swap_gpu(
    ledger: &Ledger,
    mut record: AllocationRecord,
    (name, old, new): (&NodeName, &GpuUuid, &GpuUuid),
) -> Result<Allocation, ApplyError> {
    let (id, now, submission) = (record.id, ledger.header.time, record.submission.clone());
    let has_old = |share: &Share| share.node == *name && share.gpus.iter().any(|gpu| gpu.uuid == *old);
    if let Some(job) = ledger.jobs_inside(id).find(|job| job.held_shares().any(has_old)) {
        return Err(ApplyError::ReservationInUse { id, job: job.id });
    }
    let (run, at) = idle_reservation_run(&mut record, name)?;
    let (window, share) = (run.placement.window, &mut Arc::make_mut(&mut run.placement).shares[at]);
    let (node, _, timeline) = ledger.locate(share)?;
    let unknown = |gpu: &GpuUuid| FitError::UnknownGpu { node: name.clone(), gpu: gpu.clone() };
    let held = share.gpus.iter_mut().find(|gpu| gpu.uuid == *old).ok_or_else(|| unknown(old))?;
    let like = (0..).zip(&node.spec.gpus).find(|(_, gpu)| gpu.uuid == *new && gpu.kind == held.kind && new != old);
    let (slot, gpu) = like.ok_or_else(|| unknown(new))?;
    *held = HeldGpu { uuid: gpu.uuid.clone(), kind: gpu.kind.clone(), index: gpu.index };

    let resources = &submission.request.resources;
    if resources.nested.is_none() && !layout_fits_node(share, resources, &node.spec) {
        return Err(FitError::WrongLayout(name.clone()).into());
    }
    let taken = Devices { gpus: [slot].into_iter().collect(), ..Devices::default() };
    let mut others = timeline.started().chain(timeline.holds_during(window, now)).filter(|hold| hold.holder != id);
    others.try_for_each(|hold| check_no_overlap(node, &taken, hold))?;
    run.swaps.push(GpuSwap { at: now, node: name.clone(), old: old.clone(), new: new.clone() });
    checked_allocation(record)
}
