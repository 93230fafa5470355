//! Among the placements that start at one time, looks for the one that stops the fewest preemptible jobs.
//!
//! It repeats the search at that time with only some of those jobs giving way, so it serves flat and nested requests alike.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{AllocationId, DeviceHold, Devices, Node, Placement, Span, Submission};

use super::context::{NodeFilter, PlanContext};
use super::search::Search;

/// Once the searches have looked at this many nodes, the best so far is taken.
const MAX_NODE_VISITS: usize = 50_000;
/// How many sets of victims are tried one by one, smallest first.
const MAX_SETS: usize = 64;

/// Lower is better. The fields are compared in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PreemptionCost {
    /// How many running jobs must be told to stop.
    jobs: usize,
    /// How many of those were not going to give way in any case.
    newly_cut_short: usize,
    /// How long they have run in all.
    run_time_ms: u64,
}

/// `first` is a placement that `search` has found on the cluster. The result has the same window, and keeps no more GPUs.
pub(super) fn with_fewest_victims(
    search: &Search,
    taker: &Submission,
    first: Placement,
    usable: NodeFilter,
) -> Placement {
    let context = search.context;
    if !context.ledger.preempts(&first) {
        return first;
    }
    let (giving_way, visits) = (RefCell::new(BTreeSet::new()), Cell::new(0));
    let is_spared = |id| !giving_way.borrow().contains(&id);
    let Ok(sparing_search) = Search::new(PlanContext { is_spared: &is_spared, ..context }, search.kind, search.request)
    else {
        return first;
    };
    let (window, margin, max_kept) = (first.window, first.margin, first.kept_gpus());
    let find = |victims: &[AllocationId]| {
        giving_way.replace(victims.iter().copied().collect());
        let count_and_filter = |node: &Node| {
            visits.set(visits.get() + 1);
            usable(node)
        };
        let found = sparing_search.within(window.start..=window.start, window.length(), margin, &count_and_filter);
        found.filter(|found| found.kept_gpus() <= max_kept)
    };
    if let Some(on_free_devices) = find(&[]) {
        return on_free_devices;
    }
    let orders = candidate_orders(search, &first, usable);
    let mut trials =
        Trials { context, taker, find: &find, visits: &visits, best: first, cost: PreemptionCost::default() };
    trials.cost = trials.cost_of(&trials.best);
    trials.improve(&orders);
    trials.best
}

/// Tries sets of victims, and keeps the cheapest placement that any of them allows.
struct Trials<'a> {
    context: PlanContext<'a>,
    taker: &'a Submission,
    /// Finds a placement for which only these jobs give up devices or memory.
    find: &'a dyn Fn(&[AllocationId]) -> Option<Placement>,
    visits: &'a Cell<usize>,
    best: Placement,
    cost: PreemptionCost,
}

impl Trials<'_> {
    fn victims(&self, placement: &Placement) -> Vec<AllocationId> {
        self.context.ledger.victims(self.taker, placement, placement.window).into_keys().collect()
    }

    /// Whether a job has had its warning already, or is being stopped.
    fn is_leaving(&self, id: AllocationId) -> bool {
        self.context.ledger.allocation(id).is_some_and(|job| {
            job.outcome().is_some() || job.deadline().is_some_and(|end| job.warning_time(end) <= self.context.now)
        })
    }

    fn cost_of(&self, placement: &Placement) -> PreemptionCost {
        let stopped = self.victims(placement).into_iter().filter(|&id| !self.is_leaving(id));
        let mut cost = PreemptionCost::default();
        for job in stopped.filter_map(|id| self.context.ledger.allocation(id)) {
            let run_time = job.run().map_or(Span::ZERO, |run| self.context.now.since(run.started));
            cost.jobs += 1;
            cost.newly_cut_short += usize::from(!job.is_cut_short());
            cost.run_time_ms = cost.run_time_ms.saturating_add(run_time.millis());
        }
        cost
    }

    /// Searches with these victims, and keeps the placement if it is the best so far. Returns false if there is none.
    fn try_victims(&mut self, victims: &[AllocationId]) -> bool {
        let Some(found) = (self.find)(victims) else { return false };
        let cost = self.cost_of(&found);
        if cost < self.cost {
            (self.best, self.cost) = (found, cost);
        }
        true
    }

    fn may_go_on(&self) -> bool {
        self.cost.jobs > 0 && self.visits.get() < MAX_NODE_VISITS
    }

    fn improve(&mut self, [by_node, by_size]: &[Vec<AllocationId>; 2]) {
        // Some victims cost nothing: they are leaving already, or a cap stops them wherever the placement is.
        let for_caps = self.context.ledger.victims_of_caps(self.taker, &self.best);
        let is_free_of_cost = |id: &AllocationId| for_caps.contains_key(id) || self.is_leaving(*id);
        let free_of_cost = Vec::from_iter(by_size.iter().copied().filter(is_free_of_cost));
        let [by_node, by_size] =
            [by_node, by_size].map(|order| Vec::from_iter(order.iter().copied().filter(|id| !is_free_of_cost(id))));
        if !free_of_cost.is_empty() && self.try_victims(&free_of_cost) {
            return;
        }
        self.try_shortest_prefix(&free_of_cost, &by_node);
        if self.cost.jobs > 1 && self.may_go_on() {
            self.try_shortest_prefix(&free_of_cost, &by_size);
        }
        self.try_sparing_each(&free_of_cost);
        self.try_small_sets(&free_of_cost, &by_size);
    }

    /// Doubles the number of victims until they are enough, and then bisects.
    fn try_shortest_prefix(&mut self, free_of_cost: &[AllocationId], order: &[AllocationId]) {
        let mut are_enough = |count: usize| self.try_victims(&[free_of_cost, &order[..count]].concat());
        let (mut too_few, mut enough) = (0, order.len().min(1));
        while !are_enough(enough) {
            if enough == order.len() {
                return;
            }
            (too_few, enough) = (enough, order.len().min(2 * enough));
        }
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            if are_enough(middle) { enough = middle } else { too_few = middle }
        }
    }

    /// Tries to do without each of the best placement's victims in turn.
    fn try_sparing_each(&mut self, free_of_cost: &[AllocationId]) {
        for spared in self.victims(&self.best).into_iter().filter(|id| !free_of_cost.contains(id)) {
            if self.cost.jobs <= 1 || !self.may_go_on() {
                return;
            }
            let others = Vec::from_iter(self.victims(&self.best).into_iter().filter(|&id| id != spared));
            self.try_victims(&[free_of_cost, &others].concat());
        }
    }

    /// Finds what the orders miss, such as one job that frees two nodes at once.
    fn try_small_sets(&mut self, free_of_cost: &[AllocationId], order: &[AllocationId]) {
        let mut set = vec![0];
        for _ in 0..MAX_SETS {
            if set.len() >= self.cost.jobs.min(order.len()) || !self.may_go_on() {
                return;
            }
            self.try_victims(&Vec::from_iter(set.iter().map(|&at| order[at]).chain(free_of_cost.iter().copied())));
            next_set(&mut set, order.len());
        }
    }
}

/// Advances to the next combination of positions below `count`. After the last of one size comes the first of the next.
fn next_set(set: &mut Vec<usize>, count: usize) {
    let size = set.len();
    let can_advance = |&at: &usize| set[at] + size - at < count;
    match (0..size).rfind(can_advance) {
        Some(at) => *set = set[..at].iter().copied().chain(set[at] + 1..).take(size).collect(),
        None => *set = (0..=size).collect(),
    }
}

/// GPUs, cores and memory.
type Amounts = [u64; 3];

fn amounts(devices: &Devices) -> Amounts {
    [devices.gpus.len().into(), devices.cores.len().into(), devices.memory_mib]
}

/// Greedily chooses which of one node's `holds` must give way to make up its `shortfall`. Also returns what would
/// still be missing if all of them did.
fn victims_on_node(
    mut holds: Vec<&DeviceHold>,
    shortfall: impl Fn(&[AllocationId]) -> Amounts,
) -> (Vec<AllocationId>, Amounts) {
    let min_shortfall = shortfall(&Vec::from_iter(holds.iter().map(|hold| hold.holder)));
    let (mut victims, mut missing) = (Vec::new(), shortfall(&[]));
    while missing != min_shortfall {
        // The best victim frees the most of what is missing. Ties go to the smallest, and then to the youngest.
        let rank = |hold: &DeviceHold| {
            let size = amounts(&hold.devices);
            let gain: Amounts = std::array::from_fn(|at| size[at].min(missing[at]));
            (gain, Reverse(size), hold.window.start, hold.holder)
        };
        let Some(best) = (0..holds.len()).max_by_key(|&at| rank(holds[at])) else { break };
        victims.push(holds.swap_remove(best).holder);
        missing = shortfall(&victims);
    }
    (victims, min_shortfall)
}

/// Lists the jobs that could give way, in two orders. The first goes node by node, beginning with the nodes on which the
/// fewest must stop to free a share like those of `first`. The second goes by size, largest first.
fn candidate_orders(search: &Search, first: &Placement, usable: NodeFilter) -> [Vec<AllocationId>; 2] {
    /// The cost of stopping one job, in units fine enough to divide among its nodes.
    const JOB_COST: u64 = 1 << 20;
    let (PlanContext { ledger, now, .. }, resources) = (search.context, &search.request.resources);
    let need = first.shares.iter().fold([0; 3], |[gpus, cores, mib]: Amounts, share| {
        [gpus.max(share.gpus.len() as u64), cores.max(share.cores.len().into()), mib.max(share.memory_mib)]
    });
    let ending_later = ledger.started_by_end().range((first.window.start + Span::from_millis(1), AllocationId(0))..);
    let jobs =
        ending_later.filter_map(|&(_, id)| ledger.allocation(id)).filter(|job| job.request().options.preemptible);
    let names = BTreeSet::from_iter(jobs.flat_map(|job| job.held_shares()).map(|share| &share.node));
    let nodes =
        names.into_iter().filter_map(|name| ledger.fleet().node(name.as_str()).zip(ledger.calendar().timeline(name)));
    let is_eligible = |node: &Node| {
        node.condition.takes_work()
            && resources.admits(&node.spec)
            && !resources.excluded_nodes.contains(&node.spec.name)
            && usable(node)
    };
    // A job on several nodes is stopped once for all of them.
    let cost = |id| {
        JOB_COST / ledger.allocation(id).map_or(1, |job| job.held_shares().take(first.shares.len()).count()) as u64
    };

    let (mut groups, mut sizes) = (Vec::new(), BTreeMap::<AllocationId, Amounts>::new());
    for (node, timeline) in nodes.filter(|(node, _)| is_eligible(node)) {
        let yields = |hold: &&DeviceHold| hold.preemption_delay.is_some() && hold.window.overlaps(first.window);
        let holds = Vec::from_iter(timeline.started().filter(yields));
        for hold in &holds {
            let size = sizes.entry(hold.holder).or_default();
            *size = std::array::from_fn(|at| size[at].saturating_add(amounts(&hold.devices)[at].min(need[at])));
        }
        let shortfall = |victims: &[AllocationId]| -> Amounts {
            let free = amounts(&timeline.free_during_sparing(first.window, now, &|id| !victims.contains(&id)));
            std::array::from_fn(|at| need[at].saturating_sub(free[at]))
        };
        let (victims, min_shortfall) = victims_on_node(holds, shortfall);
        let is_optional = !resources.named_nodes.contains(&node.spec.name);
        let total: u64 = victims.iter().map(|&id| cost(id)).sum();
        groups.push(((is_optional, min_shortfall, total, Reverse(victims.first().copied())), victims));
    }
    groups.sort_unstable();
    let mut by_size = Vec::from_iter(sizes.keys().copied());
    by_size.sort_by_key(|id| Reverse((sizes[id], *id)));
    let mut listed = BTreeSet::new();
    let by_node = groups.into_iter().flat_map(|(_, victims)| victims).chain(by_size.iter().copied());
    [by_node.filter(|&id| listed.insert(id)).collect(), by_size]
}
