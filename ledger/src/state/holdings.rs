//! What an allocation holds, in the form in which a calendar records it.

use std::sync::Arc;

use crate::base::{AllocationId, BitSet, Window};
use crate::calendar::{Calendar, DeviceHold, Devices, Timeline};
use crate::model::allocation::Allocation;
use crate::model::completeness::FitError;
use crate::model::fleet::{Fleet, Node};
use crate::model::placement::{Claims, Share};
use crate::planted::{Fault, is_planted};

/// A share, its window, and whether it is in use.
pub(crate) type Holding<'a> = (&'a Share, Window, bool);

/// What an allocation held at one position among its shares, and what it holds there now.
pub(super) type HoldingChange<'a> = [Option<Holding<'a>>; 2];

/// `None` if there is no such share, or if it has been released.
pub(super) fn holding(allocation: &Allocation, position: usize) -> Option<Holding<'_>> {
    let (placement, run) = (allocation.placement()?, allocation.run());
    let share =
        placement.shares.get(position).filter(|_| run.is_none_or(|run| run.released.get(position).is_none()))?;
    Some((share, placement.window, run.is_some()))
}

/// Empty for a job inside a reservation, which is only in that reservation's calendar.
pub(crate) fn holdings_on_cluster(allocation: &Allocation) -> impl Iterator<Item = Holding<'_>> {
    let count = allocation.charged_placement().map_or(0, |placement| placement.shares.len());
    (0..count).filter_map(|position| holding(allocation, position))
}

/// The holdings that differ between two versions of an allocation.
///
/// While a run keeps its placement, only its releases are compared, so a change to one node of many is cheap.
pub(super) fn changed_holdings<'a>(versions: [Option<&'a Allocation>; 2]) -> impl Iterator<Item = HoldingChange<'a>> {
    let runs = versions[0].and_then(|old| old.run()).zip(versions[1].and_then(|new| new.run()));
    let same_run = runs.filter(|(old, new)| Arc::ptr_eq(&old.placement, &new.placement));
    let placements = versions.into_iter().flatten().filter_map(|version| version.placement());
    let all = placements.filter(|_| same_run.is_none()).map(|placement| placement.shares.len()).max().unwrap_or(0);
    let released = same_run.into_iter().flat_map(|(old, new)| old.released.differences(&new.released));
    let change = move |position| versions.map(|version| holding(version?, position));
    (0..all).chain(released).map(change).filter(|[old, new]| old != new)
}

/// An allocation's claims, their window, and whether they are in use.
pub(crate) fn held_claims(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    let placement = allocation.placement().filter(|_| allocation.is_live())?;
    Some((&placement.claims, placement.window, allocation.run().is_some()))
}

pub(crate) fn held_claims_on_cluster(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    held_claims(allocation).filter(|_| allocation.request().options.within.is_none())
}

/// Brings a calendar up to date with one holder's `changes`. A new hold is `like` with its own window and devices.
///
/// # Panics
/// If the fleet lacks a device of one of the shares.
pub(super) fn move_holds<'a>(
    fleet: &Fleet,
    calendar: &mut Calendar,
    like: &DeviceHold,
    changes: impl Iterator<Item = HoldingChange<'a>>,
) {
    let hold_of = |(share, window, started): Holding| {
        let mut devices = devices_of(fleet, share).expect("shares are checked before they are stored");
        if is_planted(Fault::HoldsWithoutGpus) {
            devices.gpus = BitSet::default();
        }
        DeviceHold { devices, window, started, ..*like }
    };
    let mut to_add = Vec::new();
    for change in changes {
        match change {
            [Some((old, ..)), Some(new)] if old.node == new.0.node => calendar.replace(&old.node, hold_of(new)),
            [old, new] => {
                old.into_iter().for_each(|(share, ..)| calendar.remove(&share.node, like.holder));
                // Its node may still have the hold of a later old share.
                to_add.extend(new);
            }
        }
    }
    to_add.into_iter().for_each(|new| calendar.add(&new.0.node, hold_of(new)));
}

pub(super) fn move_claims(
    fleet: &Fleet,
    calendar: &mut Calendar,
    holder: AllocationId,
    versions: [Option<&Allocation>; 2],
) {
    let [old, new] = versions.map(|version| version.and_then(held_claims));
    let is_same = |(old, new): ((&Claims, _, _), (&Claims, _, _))| {
        (old.1, old.2) == (new.1, new.2) && (std::ptr::eq(old.0, new.0) || old.0 == new.0)
    };
    if old.zip(new).is_some_and(is_same) {
        return;
    }
    if let Some((claims, ..)) = old {
        calendar.remove_claims(fleet, holder, claims);
    }
    if let Some((claims, window, started)) = new {
        calendar.add_claims(fleet, holder, window, started, claims);
    }
}

pub(super) fn devices_of(fleet: &Fleet, share: &Share) -> Option<Devices> {
    Devices::of_share(share, &fleet.node(share.node.as_str())?.spec)
}

pub(super) fn locate<'a>(
    fleet: &'a Fleet,
    calendar: &'a Calendar,
    share: &Share,
) -> Result<(&'a Node, Devices, &'a Timeline), FitError> {
    let unknown = || FitError::UnknownNode(share.node.clone());
    let node = fleet.node(share.node.as_str()).ok_or_else(unknown)?;
    let devices = Devices::of_share(share, &node.spec).ok_or_else(|| FitError::Mismatch(share.node.clone()))?;
    Ok((node, devices, calendar.timeline(&share.node).ok_or_else(unknown)?))
}
