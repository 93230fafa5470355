//! Walks the records once, and runs each check on them.

use std::collections::BTreeMap;

use super::completeness::check_completeness;
use super::exclusivity::{
    DeviceUse, check_jobs_in_reservations, gpu_overlaps, group_overlaps, node_overlaps, pool_overlaps,
};
use super::promises::check_promise;
use super::report::AuditReport;
use crate::base::{Time, Window};
use crate::model::allocation::AllocationRecord;
use crate::model::fleet::Fleet;
use crate::model::request::Kind;

/// Checks the allocations against G1, G2 and G4.
pub fn audit<'a>(fleet: &Fleet, allocations: impl IntoIterator<Item = &'a AllocationRecord>) -> AuditReport {
    let mut report = AuditReport::default();
    // Each share as it is booked, and each as it was really used.
    let (mut booked, mut used) = (Vec::new(), Vec::new());
    // The live placements, by the reservation that they are inside.
    let mut placed = BTreeMap::<_, Vec<_>>::new();
    for allocation in allocations {
        report.allocations += 1;
        report.exceptions += allocation.exceptions.len() as u64;
        report.violations.extend(check_completeness(allocation, fleet).into_iter().chain(check_promise(allocation)));
        let Some(placement) = allocation.placement() else { continue };
        let within = allocation.request().options.within;
        placed.entry(within).or_default().extend(allocation.is_live().then_some((allocation.id, &**placement)));
        for (position, share) in placement.shares.iter().enumerate() {
            report.gpu_windows += share.gpus.len() as u64;
            let released = allocation.run().and_then(|run| run.released.get(position));
            let during = |window, swaps| DeviceUse {
                id: allocation.id,
                share,
                window,
                released: released.is_some(),
                within,
                swaps,
            };
            if released.is_none() {
                booked.push(during(placement.window, &[]));
            }
            // Maintenance starts on time even while a job is still stopping, so it is left out of the real use.
            if let Some(run) = allocation.run().filter(|_| allocation.submission.kind != Kind::Maintenance) {
                let (start, end) = (run.recovered.unwrap_or(run.started), released.unwrap_or(Time::MAX));
                used.push(during(Window { start, end }, &run.swaps));
            }
        }
    }
    // Booked windows must not overlap, and neither must the times during which devices were really held.
    for mut uses in [booked, used] {
        uses.sort_by_key(|usage| (usage.within, usage.window, usage.id));
        uses.retain(|usage| usage.window.start < usage.window.end);
        for uses in uses.chunk_by(|one, other| one.within == other.within) {
            report.violations.extend(gpu_overlaps(uses).into_iter().chain(node_overlaps(fleet, uses)));
        }
        report.violations.extend(check_jobs_in_reservations(&uses));
    }
    let on_cluster: BTreeMap<_, _> = placed.get(&None).into_iter().flatten().copied().collect();
    for (within, placed) in &placed {
        let reservation = within.and_then(|id| on_cluster.get(&id).copied());
        report.violations.extend(pool_overlaps(fleet, reservation, placed));
        report.violations.extend(group_overlaps(fleet, placed));
    }
    report
}
