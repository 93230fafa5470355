//! Among the placements that start at one time, looks for the one that stops the fewest preemptible jobs.
//!
//! It repeats the search at that time with only some of those jobs giving way, so it serves flat and nested requests alike.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{AllocationId, DeviceHold, Devices, Node, Placement, Span, Submission};

use super::context::{NodeFilter, PlanContext};
use super::effort::SEARCH_BUDGET;
use super::search::Search;

/// Candidates are sought among this many of the running jobs, those that end last, and on the nodes of the first choice.
const MAX_JOBS_LISTED: usize = 10_000;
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
    let giving_way = RefCell::new(BTreeSet::new());
    let is_spared = |id| !giving_way.borrow().contains(&id);
    let Ok(sparing_search) = Search::new(PlanContext { is_spared: &is_spared, ..context }, search.kind, search.request)
    else {
        return first;
    };
    let (window, margin, max_kept) = (first.window, first.margin, first.kept_gpus());
    let find = |victims: &[AllocationId]| {
        giving_way.replace(victims.iter().copied().collect());
        let found = sparing_search.within(window.start..=window.start, window.length(), margin, usable);
        found.filter(|found| found.kept_gpus() <= max_kept)
    };
    if let Some(on_free_devices) = find(&[]) {
        return on_free_devices;
    }
    let orders = candidate_orders(search, &first, usable);
    let mut trials = Trials {
        context,
        taker,
        find: &find,
        budget: Budget::of(SEARCH_BUDGET),
        best: first,
        cost: PreemptionCost::default(),
    };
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
    /// Once it is spent, the best so far is taken.
    budget: Budget,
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
        if self.budget.is_spent() {
            return false;
        }
        work::count(Work::Hold, 4 * victims.len());
        let Some(found) = (self.find)(victims) else { return false };
        let cost = self.cost_of(&found);
        if cost < self.cost {
            (self.best, self.cost) = (found, cost);
        }
        true
    }

    fn may_go_on(&self) -> bool {
        self.cost.jobs > 0 && !self.budget.is_spent()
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
        let is_free_of_cost = BTreeSet::from_iter(free_of_cost);
        for spared in self.victims(&self.best).into_iter().filter(|id| !is_free_of_cost.contains(id)) {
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

/// Greedily chooses which of one node's `holds` must give way to make up what is `missing`. `min_shortfall` is what would
/// still be missing if all of them did.
fn victims_on_node(mut holds: Vec<&DeviceHold>, mut missing: Amounts, min_shortfall: Amounts) -> Vec<AllocationId> {
    let mut victims = Vec::new();
    while missing.iter().zip(min_shortfall).any(|(&missing, min)| missing > min) {
        work::count(Work::Hold, holds.len());
        // The best victim frees the most of what is missing. Ties go to the smallest, and then to the youngest.
        let rank = |hold: &DeviceHold| {
            let size = amounts(&hold.devices);
            let gain: Amounts = std::array::from_fn(|at| size[at].min(missing[at]));
            (gain, Reverse(size), hold.window.start, hold.holder)
        };
        let Some(best) = (0..holds.len()).max_by_key(|&at| rank(holds[at])) else { break };
        let victim = holds.swap_remove(best);
        missing = std::array::from_fn(|at| missing[at].saturating_sub(amounts(&victim.devices)[at]));
        victims.push(victim.holder);
    }
    victims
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
    let jobs = ending_later.rev().take(MAX_JOBS_LISTED).filter_map(|&(_, id)| ledger.allocation(id));
    let of_jobs = jobs.filter(|job| job.request().options.preemptible).flat_map(|job| job.held_shares());
    let mut seen = BTreeSet::new();
    let names = first.shares.iter().chain(of_jobs).map(|share| &share.node).filter(|&name| seen.insert(name));
    let budget = Budget::of(SEARCH_BUDGET / 2);
    let names = names.take_while(|_| !budget.is_spent());
    let nodes = names.filter_map(|name| ledger.fleet().node(name.as_str()).zip(ledger.calendar().timeline(name)));
    let is_eligible = |node: &Node| {
        node.condition.takes_work()
            && resources.admits(&node.spec)
            && !resources.excluded_nodes.contains(&node.spec.name)
            && usable(node)
    };
    // A job on several nodes is stopped once for all of them.
    let nodes_of = |id| Some(ledger.allocation(id)?.placement()?.shares.len());
    let cost = |id| JOB_COST / nodes_of(id).unwrap_or(1).min(first.shares.len()) as u64;

    let (mut groups, mut sizes) = (Vec::new(), BTreeMap::<AllocationId, Amounts>::new());
    for (node, timeline) in nodes.filter(|(node, _)| is_eligible(node)) {
        let yields = |hold: &&DeviceHold| hold.preemption_delay.is_some() && hold.window.overlaps(first.window);
        let holds = Vec::from_iter(timeline.started().filter(yields));
        for hold in &holds {
            let size = sizes.entry(hold.holder).or_default();
            *size = std::array::from_fn(|at| size[at].saturating_add(amounts(&hold.devices)[at].min(need[at])));
        }
        let shortfall = |are_spared: bool| -> Amounts {
            let free = amounts(&timeline.free_during_sparing(first.window, now, &|_| are_spared));
            std::array::from_fn(|at| need[at].saturating_sub(free[at]))
        };
        let min_shortfall = shortfall(false);
        let victims = victims_on_node(holds, shortfall(true), min_shortfall);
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
