//! What an allocation holds, in the form in which the calendar records it.

use crate::base::Window;
use crate::calendar::{Calendar, Devices, Timeline};
use crate::model::allocation::Allocation;
use crate::model::completeness::FitError;
use crate::model::fleet::{Fleet, Node};
use crate::model::placement::{Claims, Share};

/// A share, its window, and whether it is in use.
pub(crate) type Holding<'a> = (&'a Share, Window, bool);

/// One item for each share: `None` once it is released.
pub(crate) fn holdings(allocation: &Allocation) -> impl Iterator<Item = Option<Holding<'_>>> {
    let run = allocation.run();
    allocation.placement().into_iter().flat_map(move |placement| {
        placement.shares.iter().enumerate().map(move |(at, share)| {
            run.is_none_or(|run| run.released[at].is_none()).then_some((share, placement.window, run.is_some()))
        })
    })
}

/// Like [`holdings`], but empty for a job inside a reservation, which is only in that reservation's calendar.
pub(crate) fn holdings_on_cluster(allocation: &Allocation) -> impl Iterator<Item = Option<Holding<'_>>> {
    holdings(allocation).filter(|_| allocation.request().options.within.is_none())
}

/// An allocation's claims, their window, and whether they are in use.
pub(crate) fn held_claims(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    let placement = allocation.placement().filter(|_| allocation.is_live())?;
    Some((&placement.claims, placement.window, allocation.run().is_some()))
}

pub(crate) fn held_claims_on_cluster(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    held_claims(allocation).filter(|_| allocation.request().options.within.is_none())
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
