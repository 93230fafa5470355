//! Spreads a request's GPUs, and then its tasks, over the nodes that were chosen.

use std::cmp::Reverse;

use berth_ledger::{AllocationUnit, Distribution, NodeSpec};

use super::demand::{Demand, Load};

/// One node's place at the table.
#[derive(Clone, Copy)]
pub(crate) struct NodeQuota {
    pub most: u32,
    /// How many it gets in each round.
    pub per_round: u32,
}

/// Each node comes with the most that it can take, and together they can take it all.
pub(crate) fn spread(demand: &Demand, nodes: &[(&NodeSpec, Load)]) -> Vec<Load> {
    let total = demand.total();
    let most_gpus: Vec<u32> = nodes.iter().map(|(_, most)| most.gpus).collect();
    let gpus = match demand.resources.nodes {
        Some(_) => spread_evenly(total.gpus, &most_gpus),
        None => pack(total.gpus, &most_gpus),
    };
    let hand =
        |&(node, most): &(&NodeSpec, Load)| NodeQuota { most: most.tasks, per_round: tasks_per_round(demand, node) };
    let hands: Vec<NodeQuota> = nodes.iter().map(hand).collect();
    let tasks = round_robin(total.tasks, &follow_gpus(total, &hands, &gpus).unwrap_or(hands));
    tasks.into_iter().zip(gpus).map(|(tasks, gpus)| Load { tasks, gpus }).collect()
}

/// A plane, or else a core's worth, so that no thread is held idle. Where cores come regardless, tasks go one by one.
pub(crate) fn tasks_per_round(demand: &Demand, node: &NodeSpec) -> u32 {
    let Demand { resources, policy, .. } = demand;
    let layout = &resources.layout;
    match layout.distribution {
        Distribution::Plane(size) => size,
        _ if layout.overcommit
            || demand.takes_whole_nodes()
            || demand.gets_gpu_share()
            || policy.unit == AllocationUnit::Socket =>
        {
            1
        }
        _ => (layout.threads_of(&node.topology.cores[0]) / resources.cpus_per_task.unwrap_or(1)).max(1),
    }
}

/// Gives each node one, and then goes round them, making each up to its next whole grain.
pub(crate) fn round_robin(total: u32, hands: &[NodeQuota]) -> Vec<u32> {
    let mut dealt = vec![total.min(1); hands.len()];
    let mut left = total.saturating_sub(hands.len() as u32);
    let mut open: Vec<usize> = (0..hands.len()).collect();
    let mut round = 0;
    while left > 0 && !open.is_empty() {
        round += 1;
        open.retain(|&at| {
            let NodeQuota { most, per_round: grain } = hands[at];
            let more = grain.saturating_mul(round).min(most).saturating_sub(dealt[at]).min(left);
            dealt[at] += more;
            left -= more;
            dealt[at] < most
        });
    }
    dealt
}

pub(crate) fn spread_evenly(total: u32, most: &[u32]) -> Vec<u32> {
    round_robin(total, &Vec::from_iter(most.iter().map(|&most| NodeQuota { most, per_round: 1 })))
}

/// Gives each node one, and then fills the largest first, so that only one is left partly used.
fn pack(total: u32, most: &[u32]) -> Vec<u32> {
    let mut packed = vec![total.min(1); most.len()];
    let mut left = total.saturating_sub(most.len() as u32);
    let mut order: Vec<usize> = (0..most.len()).collect();
    order.sort_by_key(|&at| Reverse(most[at]));
    for at in order {
        let more = left.min(most[at] - packed[at]);
        packed[at] += more;
        left -= more;
    }
    packed
}

/// Holds each node to its GPUs' part of the tasks, if that leaves room for all of them.
fn follow_gpus(total: Load, hands: &[NodeQuota], gpus: &[u32]) -> Option<Vec<NodeQuota>> {
    let narrowed = |(hand, &gpus): (&NodeQuota, &u32)| {
        let part = (u64::from(total.tasks) * u64::from(gpus)).div_ceil(total.gpus.max(1).into());
        NodeQuota { most: hand.most.min(part as u32), ..*hand }
    };
    let hands: Vec<NodeQuota> = hands.iter().zip(gpus).map(narrowed).collect();
    (hands.iter().map(|hand| u64::from(hand.most)).sum::<u64>() >= total.tasks.into()).then_some(hands)
}
