//! Keeps a running reservation going when one of its GPUs or nodes fails.
//!
//! It keeps a GPU that is out of service, which nothing inside it is given, until that returns or another takes its place.
//! A node gets a new attempt when it has released the last, or when the GPUs that commands may use there have changed.

use std::collections::BTreeSet;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, ApplyError, FitError, Fleet, Gpu, GpuUuid, Kind, Ledger,
    MoveCause, NodeName, Phase, Renewal, Run, Share, Transaction,
};

use super::booking::MoveError;
use super::stop::drain_if_asked;
use crate::scheduler::repair::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::windows::cause_of;
use crate::scheduler::{AttemptReport, Scheduler};

/// Each is on the reservation's record for good, since the audit needs them all.
const MAX_SWAPS: usize = 256;
const MAX_NAMED: usize = 16;

/// The run of a reservation that has not begun to end.
pub(crate) fn running_reservation(allocation: &AllocationRecord) -> Option<&Run> {
    match (&allocation.phase, &allocation.submission.kind) {
        (Phase::Running(run), Kind::Reservation) => Some(run),
        _ => None,
    }
}

/// Each with the reason.
fn out_of_service<'a>(fleet: &'a Fleet, share: &'a Share) -> impl Iterator<Item = (&'a GpuUuid, String)> {
    let node = fleet.node(share.node.as_str());
    share.gpus.iter().filter_map(move |gpu| Some((&gpu.uuid, fleet.gpu_fault(node?, &gpu.uuid)?)))
}

fn share_on<'a>(run: &'a Run, node: &NodeName) -> Option<&'a Share> {
    run.placement.share_index(node).map(|at| &run.placement.shares[at])
}

/// Whether a new command in this allocation may be given a GPU of one of its shares.
pub(crate) fn offers_gpu(fleet: &Fleet, allocation: &Allocation, node: &NodeName, gpu: &GpuUuid) -> bool {
    let is_sound = || fleet.node(node.as_str()).is_some_and(|node| fleet.gpu_fault(node, gpu).is_none());
    running_reservation(allocation).is_none_or(|run| !run.leaves_out(node, gpu) && is_sound())
}

/// Gives a node on which the reservation has no step a new attempt, with the GPUs that are in service.
fn renew(transaction: &mut Transaction, id: AllocationId, node: &NodeName) -> Result<(), ApplyError> {
    let (ledger, reservation) = (transaction.ledger(), transaction.ledger().live(id)?);
    let Some(run) = running_reservation(reservation).filter(|run| !run.has_step_on(node)) else { return Ok(()) };
    let faulty = share_on(run, node).into_iter().flat_map(|share| out_of_service(ledger.fleet(), share));
    let renewal = Renewal {
        node: node.clone(),
        number: reservation.attempt_on(node).saturating_add(1),
        after_step: run.last_step,
        left_out: faulty.map(|(gpu, _)| gpu.clone()).collect(),
    };
    transaction.update(id, Action::Renew(renewal))
}

/// Whether the node has released its attempt before the reservation's end.
fn is_lost(ledger: &Ledger, contacts: &NodeSessions, reservation: &Allocation, node: &NodeName) -> bool {
    let is_early = |time| Some(time) < reservation.deadline();
    let report = contacts.report(node, reservation).filter(|_| is_early(ledger.header().time));
    report.is_some_and(|report| report.released && report.released_at.is_none_or(is_early))
}

/// A node's gate would refuse an attempt with a faulty GPU. Renewing ends the logins in it, so it waits for a command.
pub(crate) fn renew_for_command(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    allocation: &Allocation,
) -> Result<(), ApplyError> {
    let Some(run) = running_reservation(allocation) else { return Ok(()) };
    for share in &run.placement.shares {
        let (ledger, node) = (transaction.ledger(), &share.node);
        let faulty = BTreeSet::from_iter(out_of_service(ledger.fleet(), share).map(|(gpu, _)| gpu));
        let left_out = run.renewal_on(node).into_iter().flat_map(|renewal| &renewal.left_out);
        if faulty != left_out.collect() || is_lost(ledger, contacts, allocation, node) {
            renew(transaction, allocation.id, node)?;
        }
    }
    Ok(())
}

/// Acts on what the nodes of a running reservation report. `before` is its record before its finished steps were ended.
pub(crate) fn apply_node_reports(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    before: &Allocation,
) -> Result<(), ApplyError> {
    let Some(run) = running_reservation(before) else { return Ok(()) };
    for Share { node, .. } in &run.placement.shares {
        drain_if_asked(transaction, contacts, before, node)?;
        if let Some(later) = contacts.report(node, before).filter(|report| report.number > before.attempt_on(node)) {
            adopt_renewal(transaction, before.id, node, later)?;
        }
        let ledger = transaction.ledger();
        // A node that releases each attempt unused waits for the round, or it would fill the log.
        let was_used = run.renewal_on(node).is_none_or(|renewal| renewal.after_step < run.last_step);
        // If a dead node returns, it must stop the commands that were given up there.
        let is_dead = ledger.fleet().node(node.as_str()).is_some_and(|node| node.condition.dead);
        if was_used && is_lost(ledger, contacts, before, node) || is_dead && run.has_step_on(node) {
            renew(transaction, before.id, node)?;
        }
    }
    Ok(())
}

/// After a restore: takes in a renewal that the backup lacks. A GPU that it cannot take back is stray meanwhile.
fn adopt_renewal(
    transaction: &mut Transaction,
    id: AllocationId,
    node: &NodeName,
    report: &AttemptReport,
) -> Result<(), ApplyError> {
    let reservation = transaction.ledger().live(id)?.clone();
    let Some(run) = running_reservation(&reservation).filter(|run| !run.has_step_on(node)) else { return Ok(()) };
    let uuids = |share: Option<&Share>| {
        BTreeSet::from_iter(share.into_iter().flat_map(|it| &it.gpus).map(|it| it.uuid.clone()))
    };
    let (held, given) = (uuids(share_on(run, node)), uuids(report.share.as_ref()));
    let mut left_out = &held - &given;
    for new in given.difference(&held) {
        let swap = |old: &GpuUuid| Action::SwapGpu { node: node.clone(), old: old.clone(), new: new.clone() };
        if let Some(old) = left_out.iter().find(|old| transaction.update(id, swap(old)).is_ok()).cloned() {
            left_out.remove(&old);
        }
    }
    let after_step = report.steps.keys().next().map_or(run.last_step, |first| first.saturating_sub(1));
    transaction.update(id, Action::Renew(Renewal { node: node.clone(), number: report.number, after_step, left_out }))
}

impl Scheduler {
    /// Once a round, for the nodes that have lost a reservation again.
    pub(crate) fn renew_lost_reservations(&mut self) {
        let reservations = self.reservations.iter().filter_map(|&id| self.ledger.allocation(id));
        let renewed = reservations.flat_map(|it| {
            running_reservation(it).into_iter().flat_map(|run| &run.renewals).map(move |renewal| (it, &renewal.node))
        });
        let lost = renewed.filter(|(reservation, node)| is_lost(&self.ledger, &self.contacts, reservation, node));
        for (id, node) in BTreeSet::from_iter(lost.map(|(reservation, node)| (reservation.id, node.clone()))) {
            self.decide_or_report(|transaction, _| renew(transaction, id, &node));
        }
    }

    /// True if a running reservation still has a GPU there that is out of service.
    pub(crate) fn swap_faulty_gpus(&mut self, name: &NodeName) -> bool {
        let faulty = |ledger: &Ledger| {
            let started = ledger.holders(name).take_while(|holder| holder.run().is_some());
            let shares = started.filter_map(|holder| Some((holder.id, share_on(running_reservation(holder)?, name)?)));
            let of_share = |(id, share)| out_of_service(ledger.fleet(), share).map(move |(gpu, _)| (id, gpu.clone()));
            Vec::from_iter(shares.flat_map(of_share))
        };
        let mut left = false;
        for (id, old) in faulty(&self.ledger) {
            let mut spares = self.spares_for(id, name, &old).into_iter();
            match spares.find(|new| self.decide(|it, contacts| swap(it, contacts, id, (name, &old, new))).is_ok()) {
                Some(new) => self.notices.push(format!("reservation {id} takes GPU {new} on {name} in place of {old}")),
                None => left = true,
            }
        }
        left
    }

    /// The GPUs that are free for the rest of its window, those on the old one's socket first.
    fn spares_for(&self, id: AllocationId, name: &NodeName, old: &GpuUuid) -> Vec<GpuUuid> {
        let (fleet, now) = (self.ledger.fleet(), self.now());
        let run = self.ledger.allocation(id).and_then(|reservation| running_reservation(reservation));
        let run =
            run.filter(|run| run.swaps.len() < MAX_SWAPS && now < run.placement.work_end() && !run.has_step_on(name));
        let node = fleet.node(name.as_str()).filter(|node| node.condition.takes_work() && !node.condition.unreconciled);
        let (Some(run), Some(node), Some(timeline)) = (run, node, self.ledger.calendar().timeline(name)) else {
            return Vec::new();
        };
        let holds = || timeline.holds_during(run.placement.window, now).filter(|it| !(it.fence && it.holder == id));
        let is_spare = |(slot, Gpu { uuid, .. }): &(u32, &Gpu)| {
            holds().all(|hold| !hold.devices.gpus.contains(*slot))
                && fleet.gpu_fault(node, uuid).is_none()
                && !node.condition.strays.gpus.contains(uuid)
        };
        let mut spares = Vec::from_iter((0..).zip(&node.spec.gpus).filter(is_spare));
        let socket = node.spec.gpu_slot(old).map(|slot| node.spec.gpu_socket(slot));
        spares.sort_by_key(|&(slot, _)| Some(node.spec.gpu_socket(slot)) != socket);
        spares.into_iter().map(|(_, gpu)| gpu.uuid.clone()).collect()
    }
}

/// The jobs that are booked on the old GPU are placed again.
fn swap(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    (node, old, new): (&NodeName, &GpuUuid, &GpuUuid),
) -> Result<(), MoveError> {
    let ledger = transaction.ledger();
    let unfit = FitError::GpuOutOfService { node: node.clone(), gpu: old.clone(), reason: String::new() };
    let cause = cause_of(ledger.fleet(), &unfit);
    let has_old = |job: &Allocation| job.held_shares().flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *old);
    let mut booked = Vec::from_iter(ledger.jobs_inside(id).filter(|job| has_old(job)).cloned());
    if booked.iter().any(|job| job.run().is_some()) {
        return Err(MoveError::NoPlacement);
    }
    booked.sort_by_key(|job| (!job.submission.is_fixed(), job.placement().map(|placement| placement.window.start)));
    booked
        .iter()
        .try_for_each(|job| unbook_with_jobs_inside(transaction, job.id, MoveCause::Repair(cause)).map(drop))?;
    transaction.update(id, Action::SwapGpu { node: node.clone(), old: old.clone(), new: new.clone() })?;
    renew(transaction, id, node)?;
    booked.iter().try_for_each(|job| place_again(transaction, contacts, job, &[], cause, Urgency::MayBreakPromise))
}

/// What a running reservation does without, or has swapped. `None` if it is whole, or if none of its nodes is heard.
pub(crate) fn lost_hardware(fleet: &Fleet, reservation: &AllocationRecord) -> Option<String> {
    let run = running_reservation(reservation)?;
    let nodes = || run.placement.shares.iter().filter_map(|share| Some((share, fleet.node(share.node.as_str())?)));
    nodes().find(|(_, node)| !node.condition.silent)?;
    let named = |node: &NodeName, gpu: &GpuUuid| {
        let listed = fleet.node(node.as_str()).and_then(|node| node.spec.gpus.iter().find(|it| it.uuid == *gpu));
        listed.map_or(format!("{gpu} of {node}"), |listed| format!("GPU {} of {node} ({gpu})", listed.index))
    };
    let lacks = nodes().flat_map(|(share, node)| match (node.condition.dead, node.condition.silent) {
        (true, _) => vec![format!("it goes on without node {}, which was declared dead", share.node)],
        (_, true) => vec![format!("it goes on without node {}, which is silent", share.node)],
        _ => Vec::from_iter(out_of_service(fleet, share).map(|(gpu, why)| {
            format!("it goes on without {}, which is out of service: {why}", named(&share.node, gpu))
        })),
    });
    let swaps =
        run.swaps.iter().rev().map(|swap| {
            format!("it took {} in place of {}", named(&swap.node, &swap.new), named(&swap.node, &swap.old))
        });
    Some(Vec::from_iter(lacks.chain(swaps).take(MAX_NAMED)).join("; ")).filter(|text| !text.is_empty())
}
