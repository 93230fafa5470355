//! Which preemptible jobs give way to a booking, and when: at its start for a device, and for memory or a cap on GPUs no
//! sooner than that runs short.

use std::collections::BTreeMap;

use crate::{AllocationId, AllocationRecord, Hold, Ledger, Placement, Span, Time, Window};

/// The new end of each job's window.
pub type Preempted = BTreeMap<AllocationId, Time>;

/// One holder's part of something that is counted.
struct Part {
    holder: AllocationId,
    window: Window,
    amount: u64,
    /// The soonest that it could end, if it is preemptible.
    yields_by: Option<Time>,
}

impl AllocationRecord {
    /// For a preemptible job that has started: how long from being told to give way until it has gone.
    pub fn yields_within(&self) -> Option<Span> {
        Some(self.request().terms.notice()? + self.run()?.placement.margin)
    }

    /// For a preemptible job that has started: when it will have gone, if it is told `now`.
    pub fn could_be_gone_by(&self, now: Time) -> Option<Time> {
        Some(self.run()?.placement.window.end.min(now + self.yields_within()?))
    }
}

impl Ledger {
    /// Those that have the devices or the memory which a placement on the cluster needs during `window`.
    pub fn preempted_by(&self, placement: &Placement, window: Window) -> Preempted {
        let yields = |hold: &&Hold| hold.yields_within.is_some() && hold.window.overlaps(window);
        // Asked as of the window's start, nobody has yet given way.
        let in_groups = self.calendar().rivals_of(self.fleet(), &placement.claims, window, window.start);
        let mut rivals = Vec::from_iter(in_groups.into_iter().map(|(_, hold)| hold).filter(yields));
        let nodes = placement.shares.iter().filter_map(|share| self.locate(share).ok());
        let nodes = Vec::from_iter(nodes.filter(|(.., timeline)| timeline.started().any(|hold| yields(&hold))));
        for (_, devices, timeline) in &nodes {
            rivals.extend(timeline.started().filter(yields).filter(|hold| hold.devices.share_a_device(devices)));
        }
        let mut preempted: Preempted = rivals.into_iter().map(|hold| (hold.holder, window.start)).collect();
        for (node, devices, timeline) in nodes {
            let parts = timeline.holds().iter().map(|hold| Part {
                holder: hold.holder,
                window: hold.window,
                amount: hold.devices.memory_mib,
                yields_by: hold.yields_within.map(|notice| self.header.time + notice),
            });
            let room = node.spec.bookable_memory_mib().saturating_sub(devices.memory_mib);
            make_room(parts.collect(), room, window, &mut preempted);
        }
        preempted
    }

    /// Adds those that would put the user or the account of `taker` past its cap during `window`.
    pub(crate) fn preempt_for_caps(&self, taker: &AllocationRecord, window: Window, preempted: &mut Preempted) {
        for payer in taker.submission.payers().filter(|_| taker.charged_milli_gpus() > 0) {
            let Some(most) = self.policy().sharing.entitlement(&payer).caps.gpus else { continue };
            let part = |&holder: &AllocationId| {
                let other = self.allocation(holder).filter(|_| holder != taker.id)?;
                let yields_by = other.yields_within().map(|notice| self.header.time + notice);
                Some(Part { holder, window: other.placement()?.window, amount: other.charged_milli_gpus(), yields_by })
            };
            let parts = self.standing(&payer).with_gpus.iter().filter_map(part).collect();
            make_room(
                parts,
                crate::milli_gpus_under(most).saturating_sub(taker.charged_milli_gpus()),
                window,
                preempted,
            );
        }
    }
}

/// Ends preemptible parts, newest first, at each instant of `window` at which together they are more than `room`.
fn make_room(mut parts: Vec<Part>, room: u64, window: Window, preempted: &mut Preempted) {
    parts.iter_mut().for_each(|part| part.window.end = *preempted.get(&part.holder).unwrap_or(&part.window.end));
    parts.retain(|part| part.amount > 0 && part.window.overlaps(window));
    if parts.iter().all(|part| part.yields_by.is_none()) {
        return;
    }
    parts.sort_by_key(|part| (part.window.start, part.holder));
    let mut rises = Vec::from_iter(parts.iter().map(|part| part.window.start.max(window.start)));
    rises.dedup();
    for time in rises {
        let present = Vec::from_iter(parts.iter_mut().filter(|part| part.window.contains(time)));
        let mut held = present.iter().fold(0, |sum: u64, part| sum.saturating_add(part.amount));
        for part in present.into_iter().rev().filter(|part| part.yields_by.is_some_and(|by| by <= time)) {
            if held > room {
                (held, part.window.end) = (held.saturating_sub(part.amount), time);
                preempted.insert(part.holder, time);
            }
        }
    }
}
