//! Gives a running reservation a spare GPU in place of one that has gone out of service.

use berth_ledger::{
    Action, Allocation, AllocationId, FitError, GpuUuid, Ledger, MoveCause, NodeName, Time, Transaction,
};

use super::rebook::{Urgency, place_again, sort_for_rebooking, unbook_with_jobs_inside};
use crate::reservation::{out_of_service, running_reservation, share_on};
use crate::scheduler::lifecycle::{MoveError, cause_of_unfit, renewals, started_on};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// Each swap stays on the reservation's record for good, since the audit needs them all.
const MAX_SWAPS: usize = 256;

/// True if a running reservation still has a GPU on this node that is out of service.
pub fn swap_faulty_gpus(view: &mut LedgerView, sessions: &NodeSessions, name: &NodeName) -> bool {
    let mut has_more = false;
    for (id, old) in faulty_gpus_of_reservations(view.ledger(), name) {
        let mut spares = spare_gpus(view.ledger(), view.now(), id, name, &old).into_iter();
        match spares.find(|new| view.decide(|transaction| swap(transaction, sessions, id, name, &old, new)).is_ok()) {
            Some(new) => view.notify(format!("reservation {id} takes GPU {new} on {name} in place of {old}")),
            None => has_more = true,
        }
    }
    has_more
}

fn faulty_gpus_of_reservations(ledger: &Ledger, name: &NodeName) -> Vec<(AllocationId, GpuUuid)> {
    let mut faulty = Vec::new();
    for holder in started_on(ledger, name) {
        if let Some(share) = running_reservation(holder).and_then(|run| share_on(run, name)) {
            faulty.extend(out_of_service(ledger.fleet(), share).map(|(gpu, _)| (holder.id, gpu.clone())));
        }
    }
    faulty
}

/// The GPUs that are free for the rest of the reservation's window. Those on the old GPU's socket come first.
fn spare_gpus(ledger: &Ledger, now: Time, id: AllocationId, name: &NodeName, old: &GpuUuid) -> Vec<GpuUuid> {
    let fleet = ledger.fleet();
    let run = ledger.allocation(id).and_then(|reservation| running_reservation(reservation));
    let (Some(run), Some(node), Some(timeline)) = (run, fleet.node(name.as_str()), ledger.calendar().timeline(name))
    else {
        return Vec::new();
    };
    let may_swap = run.swaps.len() < MAX_SWAPS && now < run.placement.work_end() && !run.has_step_on(name);
    if !may_swap || !node.condition.takes_work() || node.condition.unreconciled {
        return Vec::new();
    }
    let holds = || timeline.holds_during(run.placement.window, now).filter(|hold| !(hold.fence && hold.holder == id));
    let mut spares = Vec::from_iter((0..).zip(&node.spec.gpus).filter(|&(slot, gpu)| {
        holds().all(|hold| !hold.devices.gpus.contains(slot))
            && fleet.gpu_fault(node, &gpu.uuid).is_none()
            && !node.condition.strays.gpus.contains(&gpu.uuid)
    }));
    let old_socket = node.spec.gpu_slot(old).map(|slot| node.spec.gpu_socket(slot));
    spares.sort_by_key(|&(slot, _)| Some(node.spec.gpu_socket(slot)) != old_socket);
    spares.into_iter().map(|(_, gpu)| gpu.uuid.clone()).collect()
}

/// The jobs that are booked on the old GPU are placed again. One that runs on it prevents the swap.
fn swap(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    node: &NodeName,
    old: &GpuUuid,
    new: &GpuUuid,
) -> Result<(), MoveError> {
    let ledger = transaction.ledger();
    let unfit = FitError::GpuOutOfService { node: node.clone(), gpu: old.clone(), reason: String::new() };
    let cause = cause_of_unfit(ledger.fleet(), &unfit);
    let has_old = |job: &Allocation| job.held_shares().flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *old);
    let mut jobs = Vec::from_iter(ledger.placed_inside_on(id, node).filter(|job| has_old(job)).cloned());
    if jobs.iter().any(|job| job.run().is_some()) {
        return Err(MoveError::NoPlacement);
    }
    sort_for_rebooking(&mut jobs);
    for job in &jobs {
        unbook_with_jobs_inside(transaction, job.id, MoveCause::Repair(cause))?;
    }
    transaction.update(id, Action::SwapGpu { node: node.clone(), old: old.clone(), new: new.clone() })?;
    renewals::renew(transaction, id, node)?;
    jobs.iter().try_for_each(|job| place_again(transaction, sessions, job, &[], cause, Urgency::MayBreakPromise))
}
