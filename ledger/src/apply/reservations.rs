//! Repairs a running reservation: swaps a faulty GPU for another, or starts a new attempt on one node.
//!
//! An attempt on a node has a fixed set of GPUs, and runs nothing once it is released. A reservation therefore numbers
//! its attempts separately on each node, and a *renewal* replaces the attempt on one of them.

use std::sync::Arc;

use super::completeness::checked_allocation;
use super::exclusivity::check_no_overlap;
use crate::base::{GpuUuid, NodeName};
use crate::calendar::Devices;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase};
use crate::model::completeness::{FitError, layout_fits_node};
use crate::model::placement::{HeldGpu, Share};
use crate::model::request::Kind;
use crate::model::run::{GpuSwap, Renewal, Run};
use crate::state::Ledger;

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

pub(super) fn renew(record: &mut AllocationRecord, renewal: &Renewal) -> Result<(), ApplyError> {
    if renewal.number <= record.attempt_on(&renewal.node) {
        return Err(illegal(record));
    }
    let (run, _) = idle_reservation_run(record, &renewal.node)?;
    run.renewals.add(renewal.clone());
    Ok(())
}

/// Swaps one GPU of a running reservation. The new GPU must be of the same type, and free both now and for the whole
/// window. No job inside the reservation may hold the old one.
pub(super) fn swap_gpu(
    ledger: &Ledger,
    mut record: AllocationRecord,
    name: &NodeName,
    old: &GpuUuid,
    new: &GpuUuid,
) -> Result<Allocation, ApplyError> {
    let (id, now, submission) = (record.id, ledger.header.time, record.submission.clone());
    let has_old = |share: &Share| share.gpus.iter().any(|gpu| gpu.uuid == *old);
    let holds_old = |job: &&Arc<Allocation>| job.placement().and_then(|it| it.shares.on(name)).is_some_and(has_old);
    if let Some(job) = ledger.placed_inside_on(id, name).find(holds_old) {
        return Err(ApplyError::ReservationInUse { id, job: job.id });
    }
    let (run, position) = idle_reservation_run(&mut record, name)?;
    let window = run.placement.window;
    let mut shares = run.placement.shares.to_vec();
    let share = &mut shares[position];
    let (node, _, timeline) = ledger.locate(share)?;
    let unknown = |gpu: &GpuUuid| FitError::UnknownGpu { node: name.clone(), gpu: gpu.clone() };
    let held = share.gpus.iter_mut().find(|gpu| gpu.uuid == *old).ok_or_else(|| unknown(old))?;
    let replacement =
        (0..).zip(&node.spec.gpus).find(|(_, gpu)| gpu.uuid == *new && gpu.kind == held.kind && new != old);
    let (slot, gpu) = replacement.ok_or_else(|| unknown(new))?;
    *held = HeldGpu { uuid: gpu.uuid.clone(), kind: gpu.kind.clone(), index: gpu.index };

    let resources = &submission.request.resources;
    if resources.nested.is_none() && !layout_fits_node(share, resources, &node.spec) {
        return Err(FitError::WrongLayout(name.clone()).into());
    }
    let taken = Devices { gpus: [slot].into_iter().collect(), ..Devices::default() };
    let mut others = timeline.started().chain(timeline.holds_during(window, now)).filter(|hold| hold.holder != id);
    others.try_for_each(|hold| check_no_overlap(node, &taken, hold))?;
    Arc::make_mut(&mut run.placement).shares = shares.into();
    run.swaps.push(GpuSwap { at: now, node: name.clone(), old: old.clone(), new: new.clone() });
    checked_allocation(record)
}
