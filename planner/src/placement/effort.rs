//! Bounds the work that one search may spend on tries that lead nowhere.

use berth_ledger::{Span, Time, Timeline};

use super::context::PlanContext;

/// In the units of [`berth_ledger::work`]. Only a fleet of thousands of nodes, or a calendar of as many bookings, uses
/// it up.
pub(crate) const SEARCH_BUDGET: u64 = 1 << 21;

/// Where a search that began at `first` goes on after a try has failed at `start`, if its failures have cost `wasted`.
///
/// Past half of its budget it skips an eighth of the wait so far, and past all of it, the whole wait. At twice the budget
/// it skips the rest of the calendar.
pub(super) fn skip_ahead(context: PlanContext, first: Time, start: Time, wasted: u64) -> Time {
    if wasted > 2 * SEARCH_BUDGET {
        let timelines = context.fleet.nodes().filter_map(|node| context.calendar.timeline(&node.spec.name));
        let holds = timelines.flat_map(Timeline::holds).chain(context.calendar.all_claims().map(|claim| &claim.hold));
        holds.map(|hold| hold.blocked_window(context.now).end).filter(|&end| end < Time::MAX).fold(start, Time::max)
    } else if wasted > SEARCH_BUDGET {
        start + start.since(first).max(Span::from_secs(3600))
    } else if wasted > SEARCH_BUDGET / 2 {
        start + Span::from_millis(start.since(first).millis() / 8)
    } else {
        start
    }
}
