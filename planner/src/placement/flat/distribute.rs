//! Spreads a request's GPUs, and then its tasks, over the nodes that were chosen.

use std::cmp::Reverse;

use berth_ledger::{AllocationUnit, Distribution, NodeSpec};

use super::demand::{Demand, Load};

/// How much one node may be given.
#[derive(Clone, Copy)]
pub(crate) struct NodeQuota {
    pub most: u32,
    /// How many it gets in each round.
    pub per_round: u32,
}

/// Each node comes with the most that it can take. Together they must be able to take the whole request.
pub(crate) fn spread(demand: &Demand, nodes: &[(&NodeSpec, Load)]) -> Vec<Load> {
    let total = demand.total();
    let most_gpus: Vec<u32> = nodes.iter().map(|(_, most)| most.gpus).collect();
    let gpus = match demand.resources.nodes {
        Some(_) => spread_evenly(total.gpus, &most_gpus),
        None => pack(total.gpus, &most_gpus),
    };
    let quota =
        |&(node, most): &(&NodeSpec, Load)| NodeQuota { most: most.tasks, per_round: tasks_per_round(demand, node) };
    let quotas: Vec<NodeQuota> = nodes.iter().map(quota).collect();
    let quotas = follow_gpus(total, &quotas, &gpus).unwrap_or(quotas);
    let tasks = round_robin(total.tasks, &quotas);
    tasks.into_iter().zip(gpus).map(|(tasks, gpus)| Load { tasks, gpus }).collect()
}

/// How many tasks a node gets in each round: a plane, or else a core's worth, so that no thread is held idle. Where the
/// job gets whole cores in any case, tasks go one by one.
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

/// Gives each node one. Each round then tops every node up to its next multiple of `per_round`.
pub(crate) fn round_robin(total: u32, quotas: &[NodeQuota]) -> Vec<u32> {
    let mut given = vec![total.min(1); quotas.len()];
    let mut left = total.saturating_sub(quotas.len() as u32);
    let mut open: Vec<usize> = (0..quotas.len()).collect();
    let mut round = 0;
    while left > 0 && !open.is_empty() {
        round += 1;
        open.retain(|&at| {
            let NodeQuota { most, per_round } = quotas[at];
            let target = per_round.saturating_mul(round).min(most);
            let more = target.saturating_sub(given[at]).min(left);
            given[at] += more;
            left -= more;
            given[at] < most
        });
    }
    given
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

/// Limits each node's tasks in proportion to its GPUs. `None` if the tasks would then not all fit.
fn follow_gpus(total: Load, quotas: &[NodeQuota], gpus: &[u32]) -> Option<Vec<NodeQuota>> {
    let narrowed = |(quota, &gpus): (&NodeQuota, &u32)| {
        let part = (u64::from(total.tasks) * u64::from(gpus)).div_ceil(total.gpus.max(1).into());
        NodeQuota { most: quota.most.min(part as u32), ..*quota }
    };
    let quotas: Vec<NodeQuota> = quotas.iter().zip(gpus).map(narrowed).collect();
    let room: u64 = quotas.iter().map(|quota| u64::from(quota.most)).sum();
    (room >= total.tasks.into()).then_some(quotas)
}
