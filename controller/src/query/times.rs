//! Callers write and read UTC. Ledger time differs from it only after an earlier time has been accepted.

use berth_ledger::{Allocation, ClockOffset, LedgerHeader, Phase, Span, Time};
use berth_planner::CLOCK_TOLERANCE;
use berth_proto::convert::{Timestamp, time, timestamp};
use berth_proto::v1::{self, request};

use crate::clocks::LeaderClock;

/// A time up to this far in the past is taken to have meant "now" when the caller wrote it.
const SLOW_REQUEST: Span = Span::from_secs(60);

/// A malformed time is left as it is, for the check of its own field to refuse.
fn read(at: &Timestamp) -> Option<Time> {
    time("", *at).ok()
}

fn convert<'a>(times: impl IntoIterator<Item = &'a mut Timestamp>, convert: impl Fn(Time) -> Time) {
    for at in times {
        *at = read(at).map_or(*at, |given| timestamp(convert(given)));
    }
}

/// Every time in a request.
pub fn of_request(request: &mut Option<v1::Request>) -> Vec<&mut Timestamp> {
    let Some(v1::Request { start, limit, terms, .. }) = request else { return Vec::new() };
    let start = start.as_mut().map(|(request::Start::At(at) | request::Start::NotBefore(at))| at);
    let until = if let Some(request::Limit::Until(until)) = limit { Some(until) } else { None };
    start.into_iter().chain(until).chain(terms.iter_mut().flat_map(|terms| &mut terms.deadline)).collect()
}

/// Converts all the times of one call from UTC. `utc` is what this controller's wall clock reads.
pub fn to_ledger(times: Vec<&mut Timestamp>, clock: LeaderClock, utc: Time) {
    let Some(earliest) = times.iter().filter_map(|at| read(at)).min() else { return };
    // During a dispute, a time may be past in ledger time but still to come by the wall clocks. The caller then means
    // the latter.
    let only_ahead_of_wall_clocks = utc - CLOCK_TOLERANCE..clock.offset.to_utc(clock.now) - SLOW_REQUEST;
    let means_wall_clocks = clock.disputed && only_ahead_of_wall_clocks.contains(&earliest);
    let offset = if means_wall_clocks { ClockOffset::between(utc, clock.now) } else { clock.offset };
    convert(times, |given| offset.to_ledger(given));
}

pub fn filter_to_ledger(header: &LedgerHeader, v1::Filter { from, to, live_since, .. }: &mut v1::Filter) {
    let offset = header.clock_offset;
    convert(to, |given| offset.to_ledger(given));
    // Times from before an operator accepted the clocks' time are shown as they were recorded, so they are not
    // converted.
    let lower_bounds = from.iter_mut().chain(live_since);
    convert(lower_bounds, |given| if given < offset.since { given } else { offset.to_ledger(given) });
}

/// Converts every time in `wire`, which describes `allocation`.
pub fn allocation_in_utc(header: &LedgerHeader, allocation: &Allocation, mut wire: v1::Allocation) -> v1::Allocation {
    let offset = header.clock_offset;
    let ended_before = matches!(allocation.phase, Phase::Ended { at, .. } if at < offset.to_ledger(offset.since));
    if ended_before || offset.to_utc(allocation.submitted) == allocation.submitted {
        return wire;
    }
    let v1::Allocation { submitted, start_by, start, end, ended, exceptions, moves, request, reason, released, .. } =
        &mut wire;
    let exceptions = exceptions.iter_mut().flat_map(|exception| [&mut exception.at, &mut exception.promised]);
    let moves = moves.iter_mut().flat_map(|moved| [&mut moved.at, &mut moved.from, &mut moved.to]);
    let times = [submitted, start_by, start, end, ended].into_iter().chain(exceptions).chain(moves);
    convert(times.flatten().chain(released.values_mut()).chain(of_request(request)), |stored| offset.to_utc(stored));
    *reason = offset.message_in_utc(reason);
    wire
}
