//! G1: refuses a double booking of a GPU, a core or memory. `claims` does the same for pools and groups.

use super::claims::{check_claims_free, check_claims_released};
use crate::base::{AllocationId, Time, Window};
use crate::calendar::{DeviceHold, Devices};
use crate::error::ApplyError;
use crate::model::allocation::Allocation;
use crate::model::fleet::Node;
use crate::model::placement::Placement;
use crate::model::request::Kind;
use crate::state::{Ledger, Scope};

/// Checks that nobody else holds any part of `placement` in the window `during`.
pub(super) fn check_free(
    scope: &Scope,
    id: AllocationId,
    placement: &Placement,
    during: Window,
    now: Time,
) -> Result<(), ApplyError> {
    if scope.reservation().is_some_and(|reservation| !reservation.window.covers(during)) {
        return Err(ApplyError::OutsideReservation(id));
    }
    for share in &placement.shares {
        let (node, devices, timeline) = scope.locate(share)?;
        timeline.holds_during(during, now).try_for_each(|hold| check_no_overlap(node, &devices, hold))?;
        check_memory(node, &devices, timeline.free_during(during, now).memory_mib)?;
    }
    check_claims_free(scope, &placement.claims, during, now)
}

impl Ledger {
    /// Checks that a booking's devices are in service, and that their nodes have confirmed every earlier release.
    pub fn check_handed_over(&self, allocation: &Allocation) -> Result<(), ApplyError> {
        let Some(placement) = allocation.placement() else { return Ok(()) };
        if allocation.submission.kind == Kind::Maintenance {
            return Ok(());
        }
        let within = allocation.request().options.within;
        if let Some(reservation) = within
            && !self.has_started(reservation)
        {
            return Err(ApplyError::NoOpenReservation(reservation));
        }
        let scope = self.scope(within)?;
        for share in &placement.shares {
            scope.fleet().check_fit(share, &allocation.request().resources)?;
            let (node, devices, timeline) = scope.locate(share)?;
            timeline.started().try_for_each(|hold| check_no_overlap(node, &devices, hold))?;
            let in_use = timeline.started().map(|hold| hold.devices.memory_mib).sum();
            check_memory(node, &devices, node.spec.bookable_memory_mib().saturating_sub(in_use))?;
        }
        check_claims_released(&scope, &placement.claims)
    }

    /// Checks that a job could keep its devices until `end` without preempting another.
    pub fn check_free_until(&self, placement: &Placement, end: Time) -> Result<(), ApplyError> {
        let (added, now) = (Window { start: placement.window.end, end }, self.header.time);
        let spare_all = &|_| true;
        for share in &placement.shares {
            let (node, devices, timeline) = self.locate(share)?;
            for hold in timeline.holds_during_sparing(added, now, spare_all) {
                check_no_overlap(node, &devices, hold)?;
            }
            check_memory(node, &devices, timeline.free_during_sparing(added, now, spare_all).memory_mib)?;
        }
        check_claims_free(&Scope::Cluster(self), &placement.claims, added, now)
    }
}

/// Checks that `devices` and `hold` have no GPU and no core in common.
pub(super) fn check_no_overlap(node: &Node, devices: &Devices, hold: &DeviceHold) -> Result<(), ApplyError> {
    let (name, holder) = (&node.spec.name, hold.holder);
    if let Some(slot) = devices.gpus.first_common(&hold.devices.gpus) {
        let gpu = node.spec.gpus[slot as usize].uuid.clone();
        return Err(ApplyError::GpuAlreadyBooked { node: name.clone(), gpu, holder });
    }
    match devices.cores.first_common(&hold.devices.cores) {
        Some(core) => Err(ApplyError::CoreAlreadyBooked { node: name.clone(), core, holder }),
        None => Ok(()),
    }
}

pub(super) fn check_memory(node: &Node, devices: &Devices, free_mib: u64) -> Result<(), ApplyError> {
    if devices.memory_mib > free_mib {
        let (node, asked_mib) = (node.spec.name.clone(), devices.memory_mib);
        return Err(ApplyError::MemoryOverbooked { node, asked_mib, free_mib });
    }
    Ok(())
}
