//! Selects the nodes that together can take a request, from their capacities alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_ledger::NodeRange;
use berth_ledger::work::{self, Work};

use super::demand::Load;
use super::distribute::spread_evenly;
use super::node_offer::Capacity;

/// What the selected nodes must cover, and how many there may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub total: Load,
    pub nodes: NodeRange,
    /// Take as many nodes as allowed, not as few as suffice.
    pub widest: bool,
}

/// The selected nodes by position, each with the most that it may be given.
pub(super) type Selection = Vec<(usize, Load)>;

/// Past this many steps the exact search gives up. Only jobs of dozens of unlike nodes get there.
const EXACT_SEARCH_STEPS: usize = 200_000;

/// The first `required` of `capacities` must all be chosen. Among equals, earlier ones win.
pub(super) fn choose(goal: Goal, capacities: &[&Capacity], required: usize) -> Option<Selection> {
    work::count(Work::Hold, 2 * capacities.len());
    // Capacity beyond what one node could be given is no advantage.
    let useful = |capacity: u32, total: u32| capacity.min(total.saturating_sub(goal.nodes.min - 1));
    let largest_first = |rank: fn(u32, u32) -> (u32, u32)| {
        let mut order: Vec<usize> = (0..capacities.len()).collect();
        order[required..].sort_by_key(|&at| {
            let most = capacities[at].most;
            Reverse(rank(useful(most.gpus, goal.total.gpus), useful(most.tasks, goal.total.tasks)))
        });
        order.truncate(shortest_cover(goal, order.iter().map(|&at| capacities[at].most), required)?);
        fix_gpu_counts(goal.total, capacities, order)
    };
    let by_gpus = largest_first(|gpus, tasks| (gpus, tasks));
    let has_affinity = capacities.iter().any(|capacity| !capacity.options.is_empty());
    if !has_affinity && (goal.total.tasks == 0 || goal.total.gpus == 0) {
        return by_gpus;
    }
    // With two totals to cover, or counts that a node cannot take, no order is sure to find a selection that exists.
    let by_tasks = largest_first(|gpus, tasks| (tasks, gpus));
    by_gpus.into_iter().chain(by_tasks).min_by_key(Vec::len).or_else(|| exact(goal, capacities, required))
}

/// How many of the first `capacities` it takes to meet the goal.
fn shortest_cover(goal: Goal, capacities: impl ExactSizeIterator<Item = Load>, required: usize) -> Option<usize> {
    let max_nodes = capacities.len().min(goal.nodes.max as usize);
    let min_nodes = required.max(goal.nodes.min as usize).max(if goal.widest { max_nodes } else { 0 });
    let mut missing = goal.total;
    let last = capacities.take(max_nodes).enumerate().position(|(at, capacity)| {
        missing.tasks = missing.tasks.saturating_sub(capacity.tasks);
        missing.gpus = missing.gpus.saturating_sub(capacity.gpus);
        at + 1 >= min_nodes && missing == Load::default()
    });
    last.map(|at| at + 1)
}

/// Where a node's tasks depend on its GPUs, fixes the GPUs now, and fails if too few tasks go with them.
fn fix_gpu_counts(total: Load, capacities: &[&Capacity], chosen: Vec<usize>) -> Option<Selection> {
    if chosen.iter().all(|&at| capacities[at].options.is_empty()) {
        return Some(chosen.into_iter().map(|at| (at, capacities[at].most)).collect());
    }
    let gpus = spread_evenly(total.gpus, &Vec::from_iter(chosen.iter().map(|&at| capacities[at].most.gpus)));
    let option = |(at, gpus): (usize, u32)| Some((at, *capacities[at].options.iter().find(|load| load.gpus == gpus)?));
    let selection: Selection = chosen.into_iter().zip(gpus).map(option).collect::<Option<_>>()?;
    let tasks: u64 = selection.iter().map(|(_, load)| u64::from(load.tasks)).sum();
    (tasks >= total.tasks.into()).then_some(selection)
}

/// Solves it as a knapsack problem. For each count of nodes and of GPUs, it keeps the selection that takes the most tasks.
fn exact(goal: Goal, capacities: &[&Capacity], required: usize) -> Option<Selection> {
    let mut best = BTreeMap::from([((0, 0), (Load::default(), Selection::new()))]);
    let mut steps = 0;
    for (at, capacity) in capacities.iter().enumerate() {
        let with_room_for_a_node = best.range(..(goal.nodes.max as usize, 0));
        let open = Vec::from_iter(with_room_for_a_node.map(|(_, known)| known.clone()));
        // A selection without a required node is of no use.
        if at < required {
            best.clear();
        }
        for (before, chosen) in open {
            for load in loads(capacity, goal.total.gpus - before.gpus) {
                let sum = Load {
                    tasks: (before.tasks + load.tasks).min(goal.total.tasks),
                    gpus: (before.gpus + load.gpus).min(goal.total.gpus),
                };
                let chosen = [&chosen[..], &[(at, load)]].concat();
                steps += chosen.len();
                work::count(Work::Hold, 4 + chosen.len() / 8);
                if sum == goal.total && chosen.len() >= required.max(goal.nodes.min as usize) {
                    return Some(chosen);
                }
                if best.get(&(chosen.len(), sum.gpus)).is_none_or(|(known, _)| known.tasks < sum.tasks) {
                    best.insert((chosen.len(), sum.gpus), (sum, chosen));
                }
            }
        }
        if steps > EXACT_SEARCH_STEPS {
            break;
        }
    }
    None
}

/// The loads worth trying. A node without options can later be given less than its most; an option is exact.
fn loads(capacity: &Capacity, missing_gpus: u32) -> impl Iterator<Item = Load> {
    let options = capacity.options.iter().copied().filter(move |load| load.gpus <= missing_gpus);
    options.chain(capacity.options.is_empty().then_some(capacity.most))
}
