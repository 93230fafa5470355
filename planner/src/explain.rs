//! What an allocation waits for, or why it ended.

use std::collections::BTreeSet;

use berth_ledger::{AllocationId, AllocationRecord, Devices, Hold, Phase, Placement, Start, Window};

use crate::{Search, Site};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub reason: String,
    pub blocked_by: Vec<AllocationId>,
}

const MOST_NAMED: usize = 16;

pub fn explain(site: Site, allocation: &AllocationRecord) -> Explanation {
    let reason = match (&allocation.held, &allocation.phase) {
        (Some(reason), _) => format!("held: {reason}; `berth release {}` lets it go", allocation.id),
        (_, Phase::Booked(placement)) => return explain_booked(site, allocation, placement),
        (_, Phase::Queued) => match Search::new(site, &allocation.submission.kind, allocation.request()) {
            Ok(_) => "waits for nodes or GPUs that are out of service, or not yet released".to_owned(),
            Err(never) => format!("waits for hardware that the fleet no longer has: {never}"),
        },
        (_, Phase::Running(_)) => String::new(),
        (_, Phase::Releasing(run, _)) => {
            let nodes = run.unreleased().take(MOST_NAMED).map(|share| share.node.as_str());
            format!("waits for {} to confirm the release", Vec::from_iter(nodes).join(", "))
        }
        (_, Phase::Ended { outcome, .. }) => outcome.reason.clone(),
    };
    Explanation { reason, blocked_by: Vec::new() }
}

fn explain_booked(site: Site, allocation: &AllocationRecord, placement: &Placement) -> Explanation {
    let start = placement.window.start;
    let just_before = Window { start: start - berth_ledger::Span::from_millis(1), end: start };
    let blocked_by = rivals(site, placement, just_before, allocation.id);
    let resources = &allocation.request().resources;
    let unfit = placement.shares.iter().find_map(|share| site.fleet.check_fit(share, resources).err());
    let asked_for_then =
        matches!(allocation.request().start, Start::At(time) | Start::NotBefore(time) if time == start);
    let reason = match (unfit, blocked_by.as_slice()) {
        (Some(unfit), _) => format!("waits for its hardware: {unfit}"),
        _ if asked_for_then && start > site.now => "waits for the start time that it asked for".to_owned(),
        (_, []) if start > site.now => "waits for its window".to_owned(),
        (_, []) => "waits to hear from its nodes".to_owned(),
        (_, blockers) => format!("waits for {}", name_allocations(blockers)),
    };
    Explanation { reason, blocked_by }
}

/// Who holds the placement's devices or claims during `window`; failing that, who gives up memory there just in time.
pub(crate) fn rivals(site: Site, placement: &Placement, window: Window, own: AllocationId) -> Vec<AllocationId> {
    let holders = |is_rival: &dyn Fn(&Hold, &Devices) -> bool| {
        let mut holders = BTreeSet::new();
        for share in &placement.shares {
            let devices = site.fleet.node(share.node.as_str()).and_then(|node| Devices::of_share(share, &node.spec));
            let Some((devices, timeline)) = devices.zip(site.calendar.timeline(&share.node)) else { continue };
            let rivals =
                timeline.holds_during(window, site.now).filter(|hold| hold.holder != own && is_rival(hold, &devices));
            holders.extend(rivals.map(|hold| hold.holder));
        }
        holders.into_iter().take(MOST_NAMED).collect::<Vec<_>>()
    };
    let on_devices = holders(&|hold, devices| hold.devices.share_a_device(devices));
    let on_claims = site.calendar.rivals_of(site.fleet, &placement.claims, window, site.now);
    let on_claims = on_claims.into_iter().map(|(_, hold)| hold.holder).filter(|&holder| holder != own);
    let direct: BTreeSet<_> = on_devices.into_iter().chain(on_claims).collect();
    match direct.is_empty() {
        true => holders(&|hold, _| hold.window.end == placement.window.start),
        false => direct.into_iter().take(MOST_NAMED).collect(),
    }
}

pub(crate) fn name_allocations(ids: &[AllocationId]) -> String {
    let list: Vec<_> = ids.iter().map(AllocationId::to_string).collect();
    format!("allocation{} {}", if ids.len() == 1 { "" } else { "s" }, list.join(", "))
}
