//! Chooses nodes by their capacities, and spreads the tasks and GPUs over them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_ledger::NodeRange;

use super::demand::Load;

#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub total: Load,
    pub nodes: NodeRange,
    /// Take as many nodes as allowed, not as few as suffice.
    pub widest: bool,
}

/// Past this many steps the exact search gives up. Only jobs of dozens of unlike nodes get there.
const EXACT_SEARCH_STEPS: usize = 200_000;

/// Positions in `capacities`, whose first `required` must all be chosen. Among equals, earlier ones win.
pub(super) fn choose(goal: Goal, capacities: &[Load], required: usize) -> Option<Vec<usize>> {
    // Capacity beyond what one node could be given is no advantage.
    let useful = |capacity: u32, total: u32| capacity.min(total.saturating_sub(goal.nodes.min - 1));
    let largest_first = |rank: fn(u32, u32) -> (u32, u32)| {
        let mut order: Vec<usize> = (0..capacities.len()).collect();
        order[required..].sort_by_key(|&at| {
            Reverse(rank(useful(capacities[at].gpus, goal.total.gpus), useful(capacities[at].tasks, goal.total.tasks)))
        });
        order.truncate(shortest_cover(goal, order.iter().map(|&at| capacities[at]), required)?);
        Some(order)
    };
    let by_gpus = largest_first(|gpus, tasks| (gpus, tasks));
    if goal.total.tasks == 0 || goal.total.gpus == 0 {
        return by_gpus;
    }
    // With two totals to cover, no order is sure to find a choice that exists.
    let by_tasks = largest_first(|gpus, tasks| (tasks, gpus));
    by_gpus.into_iter().chain(by_tasks).min_by_key(Vec::len).or_else(|| exact(goal, capacities, required))
}

/// A knapsack: for each count of nodes and of GPUs, keeps the choice that takes the most tasks.
fn exact(goal: Goal, capacities: &[Load], required: usize) -> Option<Vec<usize>> {
    let add = |sum: Load, more: &Load| Load {
        tasks: sum.tasks.saturating_add(more.tasks).min(goal.total.tasks),
        gpus: sum.gpus.saturating_add(more.gpus).min(goal.total.gpus),
    };
    let start = capacities[..required].iter().fold(Load::default(), add);
    let mut best = BTreeMap::from([((required, start.gpus), (start, Vec::from_iter(0..required)))]);
    let mut steps = 0;
    for (at, capacity) in capacities.iter().enumerate().skip(required) {
        for (sum, mut chosen) in
            Vec::from_iter(best.range(..(goal.nodes.max as usize, 0)).map(|(_, choice)| choice.clone()))
        {
            let sum = add(sum, capacity);
            chosen.push(at);
            steps += chosen.len();
            if sum == goal.total && chosen.len() >= goal.nodes.min as usize {
                return Some(chosen);
            }
            if best.get(&(chosen.len(), sum.gpus)).is_none_or(|(known, _)| known.tasks < sum.tasks) {
                best.insert((chosen.len(), sum.gpus), (sum, chosen));
            }
        }
        if steps > EXACT_SEARCH_STEPS {
            break;
        }
    }
    None
}

fn shortest_cover(goal: Goal, capacities: impl ExactSizeIterator<Item = Load>, required: usize) -> Option<usize> {
    let most = capacities.len().min(goal.nodes.max as usize);
    let least = required.max(goal.nodes.min as usize).max(if goal.widest { most } else { 0 });
    let mut missing = goal.total;
    let last = capacities.take(most).enumerate().position(|(at, capacity)| {
        missing.tasks = missing.tasks.saturating_sub(capacity.tasks);
        missing.gpus = missing.gpus.saturating_sub(capacity.gpus);
        at + 1 >= least && missing == Load::default()
    });
    last.map(|at| at + 1)
}

/// Gives each node the least, then deals out the rest as evenly as the capacities allow.
pub(super) fn spread(total: Load, least: Load, capacities: &[Load]) -> Vec<Load> {
    let tasks = deal(total.tasks, least.tasks, capacities.iter().map(|capacity| capacity.tasks).collect());
    let gpus = deal(total.gpus, least.gpus, capacities.iter().map(|capacity| capacity.gpus).collect());
    tasks.into_iter().zip(gpus).map(|(tasks, gpus)| Load { tasks, gpus }).collect()
}

fn deal(total: u32, least: u32, capacities: Vec<u32>) -> Vec<u32> {
    let mut dealt = vec![least; capacities.len()];
    let mut left = total.saturating_sub(least.saturating_mul(capacities.len() as u32));
    let mut open: Vec<usize> = (0..capacities.len()).collect();
    loop {
        open.retain(|&at| dealt[at] < capacities[at]);
        if left == 0 || open.is_empty() {
            return dealt;
        }
        let each = (left / open.len() as u32).max(1);
        for &at in &open {
            let more = each.min(capacities[at] - dealt[at]).min(left);
            dealt[at] += more;
            left -= more;
        }
    }
}
