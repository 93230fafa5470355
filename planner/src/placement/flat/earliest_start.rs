//! Moves a window through time, keeping the set of nodes that are free for all of it, until there are enough.
//!
//! Nodes enter from the calendar's index as their openings begin, and no sooner than they are needed. So a request
//! that fits now looks at about as many nodes as it takes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::{Range, RangeInclusive};

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::work::Meter;
use berth_ledger::{BitSet, Node, NodeName, Share, Span, Time, Timeline, Window};

use super::feasibility::SearchPlan;
use super::node_offer::NodeOffer;
use super::select_nodes::Selection;
use super::{assign_devices, distribute, locality, select_nodes};
use crate::placement::context::{NodeFilter, PlanContext};
use crate::placement::effort::skip_ahead;

/// The earliest of the `starts` at which the plan fits for `length`, and the shares that it gets then.
pub(crate) fn earliest(
    context: PlanContext,
    plan: &SearchPlan,
    starts: RangeInclusive<Time>,
    length: Span,
    usable: NodeFilter,
) -> Option<(Time, Vec<Share>)> {
    let resources = plan.demand.resources;
    let mut search = SlidingWindow::new(context, plan, Window::starting(*starts.start(), length), usable);
    for name in resources.named_nodes.iter() {
        let node = context.fleet.node(name.as_str());
        if !node.is_some_and(|node| search.track(&node.spec.name, Time::MIN..Time::MAX)) && plan.required > 0 {
            return None;
        }
    }
    // If the named nodes are all that it may have, the calendar is asked for no others.
    let only_named = resources.named_nodes.len() >= plan.goal.nodes.max as usize;
    let classes = if only_named { &[][..] } else { &plan.classes };
    let is_other = |node| !resources.named_nodes.contains(node) && !resources.excluded_nodes.contains(node);
    let openings = context.calendar.openings(classes, *starts.start(), length);
    let mut openings = openings.filter(|opening| is_other(&opening.node)).peekable();

    loop {
        let (start, wasted_before) = (search.window.start, search.wasted);
        let mut wanted = if plan.goal.widest { plan.goal.nodes.max as usize } else { 0 };
        loop {
            while (!search.may_suffice() || search.offers.len() < wanted)
                && let Some(opening) = openings.next_if(|opening| opening.from <= start)
            {
                search.track(&opening.node, opening.from..opening.until);
            }
            if let Some(mut selection) = search.try_select() {
                // A job that has to wait anyway should leave the nodes that are idle already to others.
                let has_waited = start > *starts.start() && selection.len() > plan.required.max(1);
                let idle_nodes = if has_waited { search.count_freed_before(&selection, start) } else { 0 };
                if idle_nodes > 0 {
                    let open_now = std::iter::from_fn(|| openings.next_if(|opening| opening.from <= start));
                    for opening in open_now.take(idle_nodes) {
                        search.track(&opening.node, opening.from..opening.until);
                    }
                    selection =
                        search.select_last_freed().filter(|late| late.len() == selection.len()).unwrap_or(selection);
                }
                // A few more nodes may give a selection in fewer racks, or with better linked GPUs.
                let lookahead = locality::lookahead(plan, &search.offers(), &selection);
                for opening in openings.take_while(|opening| opening.from <= start).take(lookahead) {
                    search.track(&opening.node, opening.from..opening.until);
                }
                if lookahead > 0 {
                    selection = locality::improve(plan, &search.offers(), selection);
                }
                return Some((start, search.shares(selection)));
            }
            if openings.peek().is_none_or(|opening| opening.from > start) {
                break;
            }
            // More nodes are open at this time. Doubling keeps the number of selections small.
            wanted = search.offers.len() * 2;
        }
        let mut next = search.next_recheck().into_iter().chain(openings.peek().map(|opening| opening.from)).min()?;
        if search.wasted > wasted_before {
            next = next.max(skip_ahead(context, *starts.start(), start, search.wasted).min(*starts.end()));
        }
        if next > *starts.end() {
            return None;
        }
        search.slide_to(next);
    }
}

/// A node that the search has taken from the calendar.
struct Tracked<'a> {
    node: &'a Node,
    timeline: &'a Timeline,
    /// The opening in the calendar that made it a candidate.
    from: Time,
    until: Time,
}

/// The window being tried, and what each candidate node offers for it.
struct SlidingWindow<'a> {
    context: PlanContext<'a>,
    plan: &'a SearchPlan<'a>,
    usable: NodeFilter<'a>,
    window: Window,
    /// In order of arrival, which is the order of preference. Required nodes come first.
    tracked: Vec<Tracked<'a>>,
    /// By position in `tracked`, for the nodes that are free enough in `window`.
    offers: BTreeMap<usize, NodeOffer<'a>>,
    offered_tasks: u64,
    offered_gpus: u64,
    /// An offer has changed since the last selection failed.
    worth_trying: bool,
    /// The work that went into selections that failed.
    wasted: u64,
    /// When each tracked node's free devices next change, soonest first.
    rechecks: BinaryHeap<Reverse<(Time, usize)>>,
}

impl<'a> SlidingWindow<'a> {
    fn new(context: PlanContext<'a>, plan: &'a SearchPlan<'a>, window: Window, usable: NodeFilter<'a>) -> Self {
        Self {
            context,
            plan,
            usable,
            window,
            tracked: Vec::new(),
            offers: BTreeMap::new(),
            offered_tasks: 0,
            offered_gpus: 0,
            worth_trying: false,
            wasted: 0,
            rechecks: BinaryHeap::new(),
        }
    }

    /// Makes a node a candidate. Returns false if the request cannot use it at any time.
    fn track(&mut self, name: &NodeName, opening: Range<Time>) -> bool {
        let node = self.context.fleet.node(name.as_str()).filter(|node| {
            node.condition.takes_work() && self.plan.demand.resources.admits(&node.spec) && (self.usable)(node)
        });
        let Some((node, timeline)) = node.zip(self.context.calendar.timeline(name)) else { return false };
        self.tracked.push(Tracked { node, timeline, from: opening.start, until: opening.end });
        self.refresh_offer(self.tracked.len() - 1);
        true
    }

    fn refresh_offer(&mut self, at: usize) {
        if let Some(old) = self.offers.remove(&at) {
            self.offered_tasks -= u64::from(old.capacity.most.tasks);
            self.offered_gpus -= u64::from(old.capacity.most.gpus);
        }
        let Tracked { node, timeline, until, .. } = self.tracked[at];
        if self.window.end > until {
            return;
        }
        if let Some(time) = timeline.next_change(self.window, self.context.now) {
            self.rechecks.push(Reverse((time, at)));
        }
        if let Some(offer) = self.offer(node, timeline).filter(|offer| offer.capacity.most.covers(self.plan.floor)) {
            self.offered_tasks += u64::from(offer.capacity.most.tasks);
            self.offered_gpus += u64::from(offer.capacity.most.gpus);
            self.offers.insert(at, offer);
            self.worth_trying = true;
        }
    }

    fn offer(&self, node: &'a Node, timeline: &Timeline) -> Option<NodeOffer<'a>> {
        let strays = &node.condition.strays;
        let in_service = |&slot: &u32| {
            let uuid = &node.spec.gpus[slot as usize].uuid;
            self.context.fleet.gpu_fault(node, uuid).is_none() && !strays.gpus.contains(uuid)
        };
        let in_service: BitSet = (0..node.spec.gpus.len() as u32).filter(in_service).collect();
        let mut free = self.context.free_during(timeline, self.window);
        if is_planted(Fault::BadPlan) {
            free.gpus = in_service.clone();
        }
        if self.plan.demand.resources.exclusive && !in_service.is_subset(&free.gpus) {
            return None;
        }
        free.gpus = free.gpus.iter().filter(|&slot| in_service.contains(slot)).collect();
        free.cores.subtract(&strays.cores);
        free.memory_mib = free.memory_mib.saturating_sub(strays.memory_mib);
        NodeOffer::new(&self.plan.demand, &node.spec, free)
    }

    fn next_recheck(&self) -> Option<Time> {
        self.rechecks.peek().map(|&Reverse((time, _))| time)
    }

    fn slide_to(&mut self, start: Time) {
        self.window = Window::starting(start, self.window.length());
        while let Some(&Reverse((time, at))) = self.rechecks.peek()
            && time <= start
        {
            self.rechecks.pop();
            self.refresh_offer(at);
        }
    }

    /// A cheap test that rules out most selections that would fail.
    fn may_suffice(&self) -> bool {
        let goal = self.plan.goal;
        self.offers.len() >= goal.nodes.min as usize
            && self.offered_tasks >= goal.total.tasks.into()
            && self.offered_gpus >= goal.total.gpus.into()
    }

    /// In order of preference. A node that is tracked later goes at the end, so a `Selection` stays valid.
    fn offers(&self) -> Vec<&NodeOffer<'a>> {
        self.offers.values().collect()
    }

    fn try_select(&mut self) -> Option<Selection> {
        let SearchPlan { goal, required, .. } = self.plan;
        if !std::mem::take(&mut self.worth_trying)
            || !self.may_suffice()
            || self.offers.range(..*required).count() < *required
        {
            return None;
        }
        let (meter, capacities) = (Meter::start(), Vec::from_iter(self.offers.values().map(|offer| &offer.capacity)));
        let selection = select_nodes::choose(*goal, &capacities, *required);
        self.wasted += meter.spent();
        selection
    }

    fn count_freed_before(&self, selection: &Selection, time: Time) -> usize {
        let places = Vec::from_iter(self.offers.keys());
        selection.iter().filter(|&&(at, _)| self.tracked[*places[at]].from < time).count()
    }

    /// A job that must wait for some of its nodes takes those that come free last. The others stay open to long jobs.
    fn select_last_freed(&self) -> Option<Selection> {
        let SearchPlan { goal, required, .. } = *self.plan;
        let mut order = Vec::from_iter(self.offers.iter().enumerate());
        order[required..].sort_by_key(|&(_, (&at, _))| Reverse(self.tracked[at].from));
        let capacities = Vec::from_iter(order.iter().map(|(_, (_, offer))| &offer.capacity));
        let selection = select_nodes::choose(goal, &capacities, required)?;
        Some(selection.into_iter().map(|(at, load)| (order[at].0, load)).collect())
    }

    fn shares(&self, mut selection: Selection) -> Vec<Share> {
        let offers = self.offers();
        selection.sort_by_key(|&(at, _)| &offers[at].node.name);
        let nodes = Vec::from_iter(selection.iter().map(|&(at, most)| (offers[at].node, most)));
        let loads = distribute::spread(&self.plan.demand, &nodes);
        selection.iter().zip(loads).map(|(&(at, _), load)| assign_devices::share(offers[at], load)).collect()
    }
}
