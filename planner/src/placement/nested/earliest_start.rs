//! Moves a window through time, and tries a match whenever more has come free and the supply may be enough.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::RangeInclusive;

use berth_ledger::work::{self, Meter, Work};
use berth_ledger::{Devices, Need, Node, Opening, Span, Time, Timeline, Window};

use super::build_tree::FleetState;
use super::query::Query;
use super::shares::Matched;
use super::supply::{Candidate, Supply};
use super::try_match::match_among;
use crate::placement::context::{NodeFilter, PlanContext};
use crate::placement::effort::{SEARCH_BUDGET, skip_ahead};

pub(super) fn earliest(
    query: &Query,
    starts: RangeInclusive<Time>,
    length: Span,
    usable: NodeFilter,
) -> Option<(Time, Matched)> {
    let (Query { context, requirements, .. }, (first, last)) = (query, starts.into_inner());
    let need = if requirements.wants_every_node { Need::Cores(1) } else { requirements.need };
    let classes =
        context.fleet.classes().filter(|class| requirements.wants_every_node || query.resources.admits(&class.sample));
    let classes: Vec<_> = classes.map(|class| (class.id, need)).collect();
    let mut openings = context.calendar.openings(&classes, first, length).peekable();
    let is_usable = |node: &Node| node.condition.takes_work() && query.admits(&node.spec) && usable(node);
    let mut search = SlidingWindow::new(query, Window::starting(first, length), &is_usable);
    loop {
        let (start, wasted_before) = (search.window.start, search.wasted);
        let mut wanted = if requirements.wants_every_free_node { usize::MAX } else { search.open.len().max(1) };
        loop {
            while search.open.len() < wanted
                && let Some(opening) = openings.next_if(|opening| opening.from <= start)
            {
                search.track(opening);
            }
            if let Some(matched) = search.try_match() {
                return Some((start, matched));
            }
            if openings.peek().is_none_or(|opening| opening.from > start) {
                break;
            }
            // More nodes are open at this time. Doubling keeps the number of matches small.
            wanted = if search.wasted > SEARCH_BUDGET / 4 { usize::MAX } else { search.open.len().max(1) * 2 };
        }
        let mut next = search.next_change().into_iter().chain(openings.peek().map(|opening| opening.from)).min()?;
        if search.wasted > wasted_before {
            next = next.max(skip_ahead(*context, first, start, search.wasted).min(last));
        }
        if next > last {
            return None;
        }
        search.slide_to(next);
    }
}

/// A node that has an opening for the whole window.
struct Open<'a> {
    candidate: Candidate<'a>,
    timeline: &'a Timeline,
    until: Time,
    free: Devices,
}

struct SlidingWindow<'q, 'a> {
    query: &'q Query<'a>,
    is_usable: NodeFilter<'q>,
    window: Window,
    /// In order of arrival, which is the order of preference.
    open: BTreeMap<usize, Open<'a>>,
    arrivals: usize,
    supply: Supply<'q, 'a>,
    /// When the free devices of each open node next change, soonest first.
    rechecks: BinaryHeap<Reverse<(Time, usize)>>,
    /// When claims end, soonest first. They are listed once the window first has to move.
    claim_ends: Option<BinaryHeap<Reverse<Time>>>,
    /// Something has come free since a match last failed.
    worth_trying: bool,
    /// The pools have too little, and no claim has ended since.
    lacks_pools: bool,
    /// The work that went into matches that failed.
    wasted: u64,
}

impl<'q, 'a> SlidingWindow<'q, 'a> {
    fn new(query: &'q Query<'a>, window: Window, is_usable: NodeFilter<'q>) -> Self {
        Self {
            query,
            is_usable,
            window,
            open: BTreeMap::new(),
            arrivals: 0,
            supply: Supply::new(query, false),
            rechecks: BinaryHeap::new(),
            claim_ends: None,
            worth_trying: false,
            lacks_pools: false,
            wasted: 0,
        }
    }

    fn track(&mut self, opening: &Opening) {
        let PlanContext { fleet, calendar, .. } = self.query.context;
        let Some(node) = fleet.node(opening.node.as_str()).filter(|_| self.window.end <= opening.until) else { return };
        let is_usable = (self.is_usable)(node);
        if (is_usable || self.query.requirements.wants_every_node)
            && let Some(timeline) = calendar.timeline(&opening.node)
        {
            self.arrivals += 1;
            self.put(self.arrivals, (node, is_usable), timeline, opening.until);
            self.worth_trying = true;
        }
    }

    fn put(&mut self, arrival: usize, (node, is_usable): (&'a Node, bool), timeline: &'a Timeline, until: Time) {
        let free = self.query.context.free_during(timeline, self.window);
        let candidate = Candidate::new(self.query, node, is_usable, &free);
        self.supply.add(&candidate);
        self.rechecks
            .extend(timeline.next_change(self.window, self.query.context.now).map(|at| Reverse((at, arrival))));
        self.open.insert(arrival, Open { candidate, timeline, until, free });
    }

    fn try_match(&mut self) -> Option<Matched> {
        if self.lacks_pools || !self.supply.may_suffice() || !std::mem::take(&mut self.worth_trying) {
            return None;
        }
        let meter = Meter::start();
        self.lacks_pools = !self.pools_may_suffice();
        let state = FleetState::During { window: self.window, usable: self.is_usable, withheld: &|_| false };
        let candidates = || self.open.values().map(|open| &open.candidate).collect();
        let matched = (!self.lacks_pools).then(|| match_among(self.query, state, &self.supply, candidates()).ok());
        self.wasted += meter.spent();
        matched.flatten()
    }

    fn pools_may_suffice(&self) -> bool {
        let PlanContext { calendar, now, .. } = self.query.context;
        self.query.requirements.pool_needs.iter().all(|need| {
            let mut missing = need.amount;
            need.pools.iter().any(|pool| {
                work::count(Work::Lookup, 1);
                missing = missing.saturating_sub(calendar.pool_free(pool.path.as_str(), pool.size, self.window, now));
                missing == 0
            })
        })
    }

    fn next_change(&mut self) -> Option<Time> {
        let (PlanContext { calendar, now, .. }, start) = (self.query.context, self.window.start);
        let ends = || calendar.all_claims().map(|claim| claim.hold.blocked_window(now).end);
        let later_ends = || ends().filter(|&end| start < end && end < Time::MAX).map(Reverse).collect();
        let claim_end = self.claim_ends.get_or_insert_with(later_ends).peek().map(|&Reverse(end)| end);
        self.rechecks.peek().map(|&Reverse((time, _))| time).into_iter().chain(claim_end).min()
    }

    fn slide_to(&mut self, start: Time) {
        self.window = Window::starting(start, self.window.length());
        while let Some(ends) = &mut self.claim_ends
            && ends.peek().is_some_and(|&Reverse(end)| end <= start)
        {
            ends.pop();
            (self.worth_trying, self.lacks_pools) = (true, false);
        }
        while let Some(&Reverse((time, arrival))) = self.rechecks.peek()
            && time <= start
        {
            self.rechecks.pop();
            let Some(Open { candidate, timeline, until, free: before }) = self.open.remove(&arrival) else { continue };
            self.supply.remove(&candidate);
            if self.window.end <= until {
                self.put(arrival, (candidate.node, candidate.is_usable), timeline, until);
                let free = &self.open[&arrival].free;
                let has_no_more = free.cores.is_subset(&before.cores) && free.gpus.is_subset(&before.gpus);
                self.worth_trying |= !has_no_more || free.memory_mib > before.memory_mib;
            }
        }
    }
}
