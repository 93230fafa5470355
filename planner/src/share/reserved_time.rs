//! The bound on how much of the fleet one user may pin to times of their own choosing.
//!
//! Reservations count, and so do booked jobs that cannot start before a time that their user named. Scattered windows
//! keep more than their own length from others, since no long job fits between them.

use std::collections::{BTreeMap, BinaryHeap};

use berth_ledger::{
    AllocationRecord, GpuAmount, Kind, Ledger, NodeName, NodeSpec, Payer, Pinned, Placement, Readiness, Span, Start,
    Time, Window,
};

use super::violation::LimitViolation;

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
/// Past this many windows, counting each once for each of its nodes, they are counted in full and not one by one.
const MAX_WINDOWS_WEIGHED: u64 = 50_000;

/// A window, and the parts of one node that it takes. See [`whole_node_parts`].
type Taken = (Window, u64);

/// The fleet's GPUs and its cores each bound a user's reserved time, so that nodes without GPUs are not free of charge.
#[derive(Default)]
struct DeviceTotals {
    gpus: u128,
    cores: u128,
}

impl DeviceTotals {
    /// Adds the node's devices, multiplied by `numerator / denominator`.
    fn add(&mut self, node: &NodeSpec, numerator: u128, denominator: u128) {
        self.gpus += numerator * node.gpus.len() as u128 / denominator;
        self.cores += numerator * u128::from(node.bookable_cores().len()) / denominator;
    }

    /// The larger of the two quotients. `None` if the fleet has no devices.
    fn divided_by(&self, fleet: &Self) -> Option<u128> {
        let quotient = |own: u128, all: u128| (all > 0).then(|| own.div_ceil(all));
        quotient(self.gpus, fleet.gpus).max(quotient(self.cores, fleet.cores))
    }
}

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
    let (user, max) = (Payer::User(own.submission.user.clone()), ledger.policy().bounds.reserved_per_user);
    let pinned = &ledger.quota_usage(&user).pinned;
    let mut fleet = DeviceTotals::default();
    ledger.fleet().classes().for_each(|class| fleet.add(&class.sample, class.size.into(), 1));
    let is_within = |fleet_ms: u128| fleet_ms <= max.millis().into();

    // No node is kept for longer than until the last window ends.
    let last_end = pinned.by_end.get_max().map_or(Time::MIN, |&(end, _)| end).max(placement.window.end);
    if is_within(last_end.since(now).millis().into()) {
        return None;
    }
    let node_windows = pinned.node_windows + placement.shares.len() as u64;
    let mut fleet_ms = counted_in_full(ledger, pinned, placement).divided_by(&fleet)?;
    let leaves_out_nodes = pinned.with_groups > 0 || !placement.claims.groups.is_empty();
    if (leaves_out_nodes || !is_within(fleet_ms)) && node_windows <= MAX_WINDOWS_WEIGHED {
        let others = pinned.by_end.iter().filter(|&&(_, id)| id != own.id).filter_map(|&(_, id)| ledger.allocation(id));
        let others = others.filter(|other| counts_as_reserved(ledger, other, now));
        let placements = others.filter_map(|other| other.placement().map(AsRef::as_ref)).chain([placement]);
        fleet_ms = weighed(ledger, placements, now).iter().filter_map(|sum| sum.divided_by(&fleet)).max()?;
    }
    let total = Span::from_secs(u64::try_from(fleet_ms.div_ceil(1000)).unwrap_or(u64::MAX));
    (!is_within(fleet_ms)).then_some(LimitViolation::ReservedTime { user, max, total })
}

/// The most that [`weighed`] could give, without a look at any window: each takes the whole of the fleet's largest node,
/// and is followed by the longest gap that counts.
fn counted_in_full(ledger: &Ledger, pinned: &Pinned, placement: &Placement) -> DeviceTotals {
    let nodes = placement.shares.len() as u128;
    let gap_ms = u128::from(MIN_COUNTED_WINDOW.millis()).max(u128::from(MAX_COUNTED_GAP.millis()) / GAPS_PER_BOUND);
    let windows_ms = pinned.node_ms + nodes * u128::from(placement.window.length().millis());
    let node_ms = windows_ms + (u128::from(pinned.node_windows) + nodes) * gap_ms;
    let largest = |count: fn(&NodeSpec) -> u128| ledger.fleet().classes().map(|class| count(&class.sample)).max();
    DeviceTotals {
        gpus: node_ms * largest(|node| node.gpus.len() as u128).unwrap_or(0),
        cores: node_ms * largest(|node| node.bookable_cores().len().into()).unwrap_or(0),
    }
}

/// What the windows keep from others, and what the gaps between them do.
fn weighed<'a>(ledger: &'a Ledger, placements: impl Iterator<Item = &'a Placement>, now: Time) -> [DeviceTotals; 2] {
    let mut by_node: BTreeMap<&NodeName, (&NodeSpec, Vec<Taken>)> = BTreeMap::new();
    for placement in placements {
        for (node, share) in placement.nodes_taken(ledger.fleet()) {
            let whole = whole_node_parts(node);
            let parts =
                share.map_or(whole, |share| node.prorate(share, whole).max(node.kept_gpus(share).thousandths()));
            let (_, windows) = by_node.entry(&node.name).or_insert_with(|| (node, Vec::new()));
            windows.push((placement.window, parts));
        }
    }

    let room_for_any_job = ledger.policy().max_limit + ledger.policy().handover;
    let [mut in_windows, mut in_gaps] = <[DeviceTotals; 2]>::default();
    for (node, windows) in by_node.into_values() {
        let whole = u128::from(whole_node_parts(node));
        in_windows.add(node, time_kept(node, &windows, now), whole);
        in_gaps.add(node, time_between(&windows, now, room_for_any_job) * whole / GAPS_PER_BOUND, whole);
    }
    [in_windows, in_gaps]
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

/// How many parts the node has. A part is a thousandth of a GPU, or of the node if it has no GPUs.
fn whole_node_parts(node: &NodeSpec) -> u64 {
    GpuAmount::whole(node.gpus.len().max(1) as u64).thousandths()
}

/// The parts of a node that these windows keep from others, times the milliseconds, from `now` on.
fn time_kept(node: &NodeSpec, windows: &[Taken], now: Time) -> u128 {
    let mut changes = BTreeMap::<Time, i64>::new();
    for &(window, parts) in windows {
        *changes.entry(window.start).or_default() += parts as i64;
        *changes.entry(window.end).or_default() -= parts as i64;
    }
    let changes = Vec::from_iter(changes.into_iter().filter(|&(_, change)| change != 0));
    let whole = whole_node_parts(node);
    // Each level of use that still counts, and until when. The highest is on top.
    let mut levels = BinaryHeap::new();
    let (mut held, mut total, mut counted_until) = (0, 0, Time::MIN);
    for &[(start, change), (end, _)] in changes.array_windows() {
        held += change;
        let (level, until) = match held.unsigned_abs().min(whole) {
            0 => (whole, end.min(start + GAP_COUNTED_WHOLE).min(counted_until)),
            parts if node.gpus.is_empty() => (parts, end.max(start + MIN_COUNTED_WINDOW)),
            // A GPU that lacks one of its cores is of no use to a job that wants its share.
            parts => (parts.next_multiple_of(GpuAmount::ONE.thousandths()), end.max(start + MIN_COUNTED_WINDOW)),
        };
        levels.push((level, until));
        counted_until = counted_until.max(until);
        let mut time = start.max(now);
        while time < end
            && let Some(&(level, until)) = levels.peek()
        {
            total += u128::from(level) * u128::from(until.min(end).since(time).millis());
            time = time.max(until.min(end));
            if until <= time {
                levels.pop();
            }
        }
    }
    total
}

/// The milliseconds that count of the gaps between these windows, from `now` on. A gap that any job fits does not count.
fn time_between(windows: &[Taken], now: Time, room_for_any_job: Span) -> u128 {
    let mut windows = Vec::from_iter(windows.iter().map(|(window, _)| *window));
    windows.sort_by_key(|window| window.start);
    let (mut total, mut last_end) = (0, None::<Time>);
    for window in windows {
        let gap = last_end.map_or(Span::ZERO, |end| window.start.since(end.max(now)));
        if gap < room_for_any_job {
            total += u128::from(gap.min(MAX_COUNTED_GAP).millis());
        }
        last_end = last_end.max(Some(window.end));
    }
    total
}
