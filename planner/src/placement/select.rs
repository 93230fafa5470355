//! Chooses nodes by their capacities, and spreads the tasks and GPUs over them.

use std::cmp::Reverse;

use berth_ledger::NodeRange;

use super::demand::Load;

#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub total: Load,
    pub nodes: NodeRange,
    /// Take as many nodes as allowed, not as few as suffice.
    pub widest: bool,
}

/// Positions in `capacities`, whose first `required` must all be chosen. Among equals, earlier ones win.
pub(super) fn choose(goal: Goal, capacities: &[Load], required: usize) -> Option<Vec<usize>> {
    // Capacity beyond what one node could be given is no advantage.
    let others = goal.nodes.min - 1;
    let useful = |at: usize| {
        let Load { tasks, gpus } = capacities[at];
        let cap = |capacity: u32, total: u32| u64::from(capacity.min(total.saturating_sub(others)));
        (cap(tasks, goal.total.tasks), cap(gpus, goal.total.gpus))
    };
    let (all_tasks, all_gpus) = (u64::from(goal.total.tasks), u64::from(goal.total.gpus));
    // With two totals to cover no one order is best, so try by GPUs, by tasks, and by both.
    type Rank<'a> = &'a dyn Fn((u64, u64)) -> (u64, u64);
    let orders: [Rank; 3] = [&|(tasks, gpus)| (gpus, tasks), &|(tasks, gpus)| (tasks, gpus), &|(tasks, gpus)| {
        (tasks * all_gpus + gpus * all_tasks, 0)
    }];
    let tried = if all_tasks > 0 && all_gpus > 0 { &orders[..] } else { &orders[..1] };
    let attempts = tried.iter().filter_map(|rank| {
        let mut order: Vec<usize> = (0..capacities.len()).collect();
        order[required..].sort_by_key(|&at| Reverse(rank(useful(at))));
        order.truncate(shortest_cover(goal, order.iter().map(|&at| capacities[at]), required)?);
        Some(order)
    });
    attempts.min_by_key(Vec::len)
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
