//! Finds the allocations that are in a placement's way.

use std::collections::BTreeSet;

use berth_ledger::{AllocationId, DeviceHold, Devices, Placement, Share, Window};

use super::context::PlanContext;
use crate::wording::MAX_NAMED;

/// The holds that have the placement's devices or claims during `window`, or the memory that it needs.
pub(crate) fn conflicting_holds<'a>(
    context: PlanContext<'a>,
    placement: &'a Placement,
    window: Window,
) -> Vec<&'a DeviceHold> {
    let PlanContext { fleet, calendar, now, .. } = context;
    let on_claims = calendar.conflicting_holds(fleet, &placement.claims, window, now);
    let mut holds = Vec::from_iter(on_claims.into_iter().map(|(_, hold)| hold));
    holds.extend(placement.shares.iter().flat_map(|share| holds_on_share(context, share, window)));
    holds
}

/// As [`conflicting_holds`], for one share.
pub(super) fn holds_on_share<'a>(context: PlanContext<'a>, share: &Share, window: Window) -> Vec<&'a DeviceHold> {
    let PlanContext { fleet, calendar, now, .. } = context;
    let devices = fleet.node(share.node.as_str()).and_then(|node| Devices::of_share(share, &node.spec));
    let Some((devices, timeline)) = devices.zip(calendar.timeline(&share.node)) else { return Vec::new() };
    let mut holds = Vec::from_iter(timeline.holds_during(window, now).filter(|hold| hold.devices.overlaps(&devices)));
    let lacks_memory = timeline.free_during(window, now).memory_mib < devices.memory_mib;
    if lacks_memory {
        holds.extend(timeline.holds_during(window, now).filter(|hold| !hold.devices.overlaps(&devices)));
    }
    holds
}

/// The allocations to name as being in the way during `window`. They are those on the placement's devices or claims.
/// If there are none, they are those that have its nodes' memory.
pub(crate) fn blocking_allocations(
    context: PlanContext,
    placement: &Placement,
    window: Window,
    own: AllocationId,
) -> Vec<AllocationId> {
    let holders = |placement| {
        let holders = conflicting_holds(context, placement, window).into_iter().map(|hold| hold.holder);
        let others = BTreeSet::from_iter(holders.filter(|&id| id != own));
        Vec::from_iter(others.into_iter().take(MAX_NAMED))
    };
    let without_memory = |share: &Share| Share { memory_mib: 0, ..share.clone() };
    let devices_only = Placement { shares: placement.shares.iter().map(without_memory).collect(), ..placement.clone() };
    let on_devices = holders(&devices_only);
    if on_devices.is_empty() { holders(placement) } else { on_devices }
}
