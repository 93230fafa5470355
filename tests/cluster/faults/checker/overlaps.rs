//! No GPU or core is in two windows at once.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::v1::{self, State};

use super::result::{CheckResult, Violation};
use crate::faults::history::{History, has_ended};

/// Seconds and nanoseconds.
type Instant = (i64, i32);
const NEVER: Instant = (i64::MAX, 0);

pub(super) fn check(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    // An overdue booking may overlap the allocation that kept it waiting, so bookings and holders are checked apart.
    let held = ledger.allocations.iter().filter(|allocation| allocation.state() != State::Booked);
    let windows = find_overlaps(held, window, ledger.revision, result);
    result.count("device windows in the ledger", windows);

    // Each list shows one instant, and may include bookings that the final ledger no longer has.
    for page in history.lists().chain([ledger]) {
        let live = page.allocations.iter().filter(|allocation| !has_ended(allocation));
        let promised = live.clone().filter(|allocation| allocation.state() != State::Releasing);
        let windows = find_overlaps(promised, window, page.revision, result);
        result.count("device windows in lists", windows);
        let holders = live.filter(|allocation| matches!(allocation.state(), State::Running | State::Releasing));
        find_overlaps(holders, |holder| Some((window(holder)?.0, NEVER)), page.revision, result);
    }
    for events in &history.watches {
        check_starts(events, result);
    }
}

fn window(allocation: &v1::Allocation) -> Option<(Instant, Instant)> {
    let (start, end) = (allocation.start?, allocation.end?);
    Some(((start.seconds, start.nanos), (end.seconds, end.nanos))).filter(|(start, end)| start < end)
}

/// Returns how many windows it compared.
///
/// Nodes are released one by one, and an allocation's end is the time at which its last node was. So an allocation that
/// has stopped running counts as overlapped only if it is overlapped on all of its nodes.
fn find_overlaps<'a>(
    allocations: impl Iterator<Item = &'a v1::Allocation>,
    window: impl Fn(&v1::Allocation) -> Option<(Instant, Instant)>,
    revision: u64,
    result: &mut CheckResult,
) -> usize {
    let mut by_device = BTreeMap::<String, Vec<_>>::new();
    for allocation in allocations {
        let Some(window) = window(allocation) else { continue };
        for (node, device) in devices(allocation) {
            by_device.entry(device).or_default().push((window, allocation, node));
        }
    }
    let mut taken_nodes = BTreeMap::<u64, BTreeSet<&str>>::new();
    for (device, windows) in &mut by_device {
        windows.sort_by_key(|(window, ..)| *window);
        for [((_, end), one, node), ((start, _), other, _)] in windows.array_windows() {
            if start < end {
                let taken = taken_nodes.entry(one.id).or_default();
                taken.insert(node);
                if taken.len() == one.nodes.len() || matches!(one.state(), State::Booked | State::Running) {
                    let (one, other) = (one.id, other.id);
                    result.add_violation(
                        Violation::Overlap,
                        format!("{one} and {other} share {device}, at revision {revision}"),
                    );
                }
            }
        }
    }
    by_device.values().map(Vec::len).sum()
}

/// Checks that nothing starts on a device of an allocation that is still running.
fn check_starts(events: &[v1::WatchEvent], result: &mut CheckResult) {
    let mut holders = BTreeMap::<String, u64>::new();
    for v1::WatchEvent { revision, allocation } in events {
        let Some(changed) = allocation else { continue };
        holders.retain(|_, holder| *holder != changed.id);
        for (_, device) in devices(changed).filter(|_| changed.state() == State::Running) {
            if let Some(holder) = holders.insert(device.clone(), changed.id) {
                let id = changed.id;
                result.add_violation(
                    Violation::Overlap,
                    format!("{id} started on {device} at {revision}, while {holder} ran"),
                );
            }
        }
    }
}

/// Each GPU and core, with the name of its node.
pub fn devices(allocation: &v1::Allocation) -> impl Iterator<Item = (&str, String)> {
    allocation.nodes.iter().flat_map(|share| {
        let cores = share.cores.iter().map(|core| format!("core {core} of {}", share.name));
        share.gpus.iter().map(|gpu| gpu.uuid.clone()).chain(cores).map(|device| (share.name.as_str(), device))
    })
}
