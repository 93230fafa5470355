//! The bound on how much of the fleet one user may pin to times of their own choosing.
//!
//! Reservations count, and so do booked jobs that cannot start before a time that their user named. Scattered windows
//! keep more than their own length from others, since no long job fits between them.

use std::collections::{BTreeMap, BinaryHeap};

use berth_ledger::{
    AllocationRecord, Kind, Ledger, MILLI_PER_GPU, NodeName, NodeSpec, Payer, Placement, Readiness, Span, Start, Time,
    Window,
};

use crate::LimitViolation;

/// A shorter window counts for this long, unless it is its user's last on that node.
const MIN_COUNTED_WINDOW: Span = Span::from_days(1);
/// However little of a node the windows take, a job that needs all of it must fit between them. This much of a gap
/// therefore counts as the whole node, so long as the window before it still counts.
const GAP_COUNTED_WHOLE: Span = Span::from_secs(4 * 3600);
/// The gaps between a user's windows on a node have a sum of their own, since a long job fits in none of them. Each
/// counts as the whole node, for this long at most.
const MAX_COUNTED_GAP: Span = Span::from_days(2);
/// That sum may come to this many times the bound.
const GAPS_PER_BOUND: u128 = 2;

/// The bound, if the allocation would pass it at `placement`.
pub(crate) fn reserved_time_violation(
    ledger: &Ledger,
    own: &AllocationRecord,
    placement: &Placement,
    now: Time,
) -> Option<LimitViolation> {
    if !counts_as_reserved(ledger, own, now) {
        return None;
    }
    let (user, fleet) = (Payer::User(own.submission.user.clone()), ledger.fleet());
    let others = ledger.quota_usage(&user).pinned.iter().filter(|&&id| id != own.id);
    let others = others.filter_map(|&id| ledger.allocation(id)).filter(|other| counts_as_reserved(ledger, other, now));
    let mut by_node: BTreeMap<&NodeName, (&NodeSpec, Vec<_>)> = BTreeMap::new();
    for placement in others.filter_map(|other| other.placement().map(AsRef::as_ref)).chain([placement]) {
        for (node, share) in placement.nodes_taken(fleet) {
            let taken = share.map_or(whole_node_parts(node), |it| {
                node.prorate(it, whole_node_parts(node)).max(node.kept_milli_gpus(it))
            });
            by_node.entry(&node.name).or_insert_with(|| (node, Vec::new())).1.push((placement.window, taken));
        }
    }
    // The fleet's GPUs and its cores each bound it, so that nodes without GPUs are not free.
    let size = |node: &NodeSpec| [node.gpus.len() as u128, node.bookable_cores().len().into()];
    let room_for_any_job = ledger.policy().max_limit + ledger.policy().handover;
    let (mut sums, mut all) = ([[0; 2]; 2], [0; 2]);
    for (node, windows) in by_node.into_values() {
        let kept = time_kept(node, &windows, now);
        let between =
            time_between(&windows, now, room_for_any_job) * u128::from(whole_node_parts(node)) / GAPS_PER_BOUND;
        for (sum, node_time) in sums.iter_mut().zip([kept, between]) {
            (0..2).for_each(|at| sum[at] += node_time * size(node)[at] / u128::from(whole_node_parts(node)));
        }
    }
    for class in fleet.classes() {
        (0..2).for_each(|at| all[at] += size(&class.sample)[at] * u128::from(class.size));
    }
    let of_fleet = |sum: &[u128; 2]| (0..2).filter(|&at| all[at] > 0).map(|at| sum[at].div_ceil(all[at])).max();
    let fleet_ms = sums.iter().filter_map(of_fleet).max()?;
    let most = ledger.policy().bounds.reserved_per_user;
    let total = Span::from_secs(u64::try_from(fleet_ms.div_ceil(1000)).unwrap_or(u64::MAX));
    (fleet_ms > most.millis().into()).then_some(LimitViolation::ReservedTime { user, most, total })
}

fn counts_as_reserved(ledger: &Ledger, allocation: &AllocationRecord, now: Time) -> bool {
    let (submission, request) = (&allocation.submission, allocation.request());
    let is_pinned = || match request.start {
        Start::At(time) | Start::NotBefore(time) if time > now => true,
        _ => matches!(ledger.readiness(allocation, None), Readiness::Met(time) if time > now),
    };
    !submission.by_operator
        && request.options.within.is_none()
        && allocation.outcome().is_none()
        && (submission.kind == Kind::Reservation || allocation.run().is_none() && is_pinned())
}

/// The unit of a node's parts: thousandths of a GPU, or of the node if it has none.
fn whole_node_parts(node: &NodeSpec) -> u64 {
    node.gpus.len().max(1) as u64 * MILLI_PER_GPU
}

/// The parts of a node that these windows keep from others, times the milliseconds, from `now` on.
fn time_kept(node: &NodeSpec, windows: &[(Window, u64)], now: Time) -> u128 {
    let mut changes = BTreeMap::<Time, i64>::new();
    for &(window, part) in windows {
        *changes.entry(window.start).or_default() += part as i64;
        *changes.entry(window.end).or_default() -= part as i64;
    }
    let changes = Vec::from_iter(changes.into_iter().filter(|&(_, change)| change != 0));
    // Each level that still counts, and until when. The highest is on top.
    let (mut held, mut levels, mut total, mut counted_until) = (0, BinaryHeap::new(), 0, Time::MIN);
    for pair in changes.windows(2) {
        let ((start, change), (end, _)) = (pair[0], pair[1]);
        held += change;
        let (level, until) = match held.unsigned_abs().min(whole_node_parts(node)) {
            0 => (whole_node_parts(node), end.min(start + GAP_COUNTED_WHOLE).min(counted_until)),
            part if node.gpus.is_empty() => (part, end.max(start + MIN_COUNTED_WINDOW)),
            // A GPU that lacks one of its cores is no use to a job that wants its share.
            part => (part.next_multiple_of(MILLI_PER_GPU), end.max(start + MIN_COUNTED_WINDOW)),
        };
        levels.push((level, until));
        counted_until = counted_until.max(until);
        let mut at = start.max(now);
        while let Some(&(level, until)) = levels.peek().filter(|_| at < end) {
            total += u128::from(level) * u128::from(until.min(end).since(at).millis());
            at = at.max(until.min(end));
            if until <= at {
                levels.pop();
            }
        }
    }
    total
}

/// The milliseconds that count of the gaps between these windows, from `now` on. Any job fits a gap of `room`.
fn time_between(windows: &[(Window, u64)], now: Time, room: Span) -> u128 {
    let mut windows = Vec::from_iter(windows.iter().map(|(window, _)| *window));
    windows.sort_by_key(|window| window.start);
    let (mut total, mut last_end) = (0, None::<Time>);
    for window in windows {
        let gap = last_end.map_or(Span::ZERO, |end| window.start.since(end.max(now)));
        if gap < room {
            total += u128::from(gap.min(MAX_COUNTED_GAP).millis());
        }
        last_end = last_end.max(Some(window.end));
    }
    total
}
