//! Runs each check on the records that it needs. A caller with a long history can give each only a few at a time.

use std::collections::BTreeMap;

use super::completeness::check_completeness;
use super::exclusivity::{
    DeviceUse, check_jobs_in_reservations, gpu_overlaps, group_overlaps, node_overlaps, pool_overlaps,
};
use super::promises::check_promise;
use super::report::{AuditReport, Violation};
use crate::base::{Time, Window};
use crate::model::allocation::AllocationRecord;
use crate::model::fleet::Fleet;
use crate::model::placement::Share;
use crate::model::request::Kind;

/// Checks the allocations against G1, G2 and G4.
pub fn audit<'a>(fleet: &Fleet, allocations: impl IntoIterator<Item = &'a AllocationRecord>) -> AuditReport {
    let (allocations, mut report) = (Vec::from_iter(allocations), AuditReport::default());
    allocations.iter().for_each(|allocation| check_record(fleet, allocation, &mut report));
    report.violations.extend(check_bookings(fleet, &allocations));
    report.violations.extend(check_real_use(fleet, &allocations));
    report
}

/// Counts one record, and checks what needs no other: G2 and G4.
pub fn check_record(fleet: &Fleet, allocation: &AllocationRecord, report: &mut AuditReport) {
    report.allocations += 1;
    report.exceptions += allocation.exceptions.len() as u64;
    report.gpu_windows += shares(allocation).map(|(share, _)| share.gpus.len() as u64).sum::<u64>();
    report.violations.extend(check_completeness(allocation, fleet).into_iter().chain(check_promise(allocation)));
}

/// Whether [`check_bookings`] needs it.
pub fn is_holding(allocation: &AllocationRecord) -> bool {
    shares(allocation).any(|(_, released)| allocation.is_live() || released.is_none())
}

/// Booked windows must not overlap.
pub fn check_bookings(fleet: &Fleet, allocations: &[&AllocationRecord]) -> Vec<Violation> {
    // The live placements, by the reservation that they are inside.
    let (mut booked, mut placed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for allocation in allocations {
        let Some(placement) = allocation.placement() else { continue };
        let (id, within, window) = (allocation.id, allocation.request().options.within, placement.window);
        placed.entry(within).or_default().extend(allocation.is_live().then_some((id, &**placement)));
        let held = shares(allocation).filter(|(_, released)| released.is_none());
        booked.extend(held.map(|(share, _)| DeviceUse { id, share, window, released: false, within, swaps: &[] }));
    }
    let mut violations = overlaps(fleet, booked);
    let on_cluster: BTreeMap<_, _> = placed.get(&None).into_iter().flatten().copied().collect();
    for (within, placed) in &placed {
        let reservation = within.and_then(|id| on_cluster.get(&id).copied());
        violations.extend(pool_overlaps(fleet, reservation, placed));
        violations.extend(group_overlaps(fleet, placed));
    }
    violations
}

/// The time during which it has really held any device. [`check_real_use`] needs together those whose times overlap,
/// and each job with its reservation.
pub fn real_use(allocation: &AllocationRecord) -> Option<Window> {
    real_uses(allocation).map(|usage| usage.window).max_by_key(|window| window.end)
}

/// The times during which devices were really held must not overlap.
pub fn check_real_use(fleet: &Fleet, allocations: &[&AllocationRecord]) -> Vec<Violation> {
    overlaps(fleet, allocations.iter().flat_map(|allocation| real_uses(allocation)).collect())
}

/// Each share, and when it was released.
fn shares(allocation: &AllocationRecord) -> impl Iterator<Item = (&Share, Option<Time>)> {
    let shares = allocation.placement().into_iter().flat_map(|placement| placement.shares.iter()).enumerate();
    shares.map(|(position, share)| (share, allocation.run().and_then(|run| run.released.get(position))))
}

fn real_uses(allocation: &AllocationRecord) -> impl Iterator<Item = DeviceUse<'_>> {
    // Maintenance starts on time even while a job is still stopping, so it is left out.
    let run = allocation.run().filter(|_| allocation.submission.kind != Kind::Maintenance);
    run.into_iter().flat_map(move |run| {
        shares(allocation).map(move |(share, released)| DeviceUse {
            id: allocation.id,
            share,
            window: Window { start: run.recovered.unwrap_or(run.started), end: released.unwrap_or(Time::MAX) },
            released: released.is_some(),
            within: allocation.request().options.within,
            swaps: &run.swaps,
        })
    })
}

fn overlaps(fleet: &Fleet, mut uses: Vec<DeviceUse>) -> Vec<Violation> {
    uses.sort_by_key(|usage| (usage.within, usage.window, usage.id));
    uses.retain(|usage| usage.window.start < usage.window.end);
    let mut violations = Vec::new();
    for uses in uses.chunk_by(|one, other| one.within == other.within) {
        violations.extend(gpu_overlaps(uses).into_iter().chain(node_overlaps(fleet, uses)));
    }
    violations.extend(check_jobs_in_reservations(&uses));
    violations
}
