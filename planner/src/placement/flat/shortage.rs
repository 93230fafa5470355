//! Finds out why the fleet cannot hold a request: what is in the way, and the most that there is.

use std::cmp::Reverse;

use berth_ledger::{BitSet, Devices, NodeRange, NodeSpec, TaskCapacity};

use super::demand::{Demand, Load};
use super::node_offer::{NodeOffer, has_gpus};
use crate::placement::obstacle::{NodeLimit, Obstacle};

/// Why an idle node can take no part of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shortage {
    Partition,
    Features,
    Shape,
    Gpus,
    Cpus,
    Layout,
    Memory,
}

impl Shortage {
    pub fn of(demand: &Demand, node: &NodeSpec) -> Self {
        let resources = demand.resources;
        match Devices::all_of(node) {
            _ if !resources.admits_partitions(node) => Self::Partition,
            _ if !resources.admits_features(node) => Self::Features,
            _ if !resources.layout.admits(node) => Self::Shape,
            _ if !has_gpus(demand, node, &suitable_gpus(demand, node)) => Self::Gpus,
            _ if usable_cpus(demand, node) < demand.cpus_for(demand.counts(node, demand.least())) => Self::Cpus,
            all => {
                // If it would fit with unlimited memory, then memory is what it lacks.
                let with_any_memory = NodeOffer::new(demand, node, Devices { memory_mib: u64::MAX, ..all });
                if with_any_memory.is_some() { Self::Memory } else { Self::Layout }
            }
        }
    }
}

pub(super) fn suitable_gpus(demand: &Demand, node: &NodeSpec) -> BitSet {
    (0..).zip(&node.gpus).filter(|(_, gpu)| demand.suits(gpu)).map(|(slot, _)| slot).collect()
}

fn usable_cpus(demand: &Demand, node: &NodeSpec) -> u32 {
    let mut cores = node.bookable_cores();
    cores.subtract(&demand.resources.layout.specialized_cores(node));
    TaskCapacity::new(demand.resources, &node.topology, &cores).cpus()
}

/// Why `count` nodes like these can take no part of the request.
pub(super) fn obstacle(shortage: Shortage, nodes: &[&NodeSpec], count: u32, demand: &Demand) -> Obstacle {
    let max_of = |amount: &dyn Fn(&NodeSpec) -> u64| nodes.iter().map(|node| amount(node)).max().unwrap_or(0);
    let limit = match shortage {
        Shortage::Partition => NodeLimit::Partition,
        Shortage::Features => NodeLimit::Features,
        Shortage::Shape => NodeLimit::Shape,
        Shortage::Gpus if demand.gpus(|gpus| gpus.mix.first_key_value()).is_some() => NodeLimit::GpuMix,
        Shortage::Gpus => NodeLimit::Gpus {
            max: max_of(&|node| suitable_gpus(demand, node).len().into()),
            kind: demand.gpu_kind.clone(),
        },
        Shortage::Cpus => NodeLimit::Cpus { max: max_of(&|node| usable_cpus(demand, node).into()) },
        Shortage::Layout => NodeLimit::Layout,
        Shortage::Memory => NodeLimit::Memory { max_mib: max_of(&|node| node.memory_mib) },
    };
    Obstacle::UnsuitableNodes { nodes: count, limit }
}

/// Why the nodes that could take part are not enough together. `None` if there are no such nodes.
pub(super) fn shortfall(mut capacities: Vec<Load>, total: Load, bounds: NodeRange) -> Option<Obstacle> {
    let usable = capacities.len().min(bounds.max as usize);
    let nodes = usable as u64;
    if usable < bounds.min as usize {
        return (usable > 0).then_some(Obstacle::TooFewNodes { nodes });
    }
    let mut sum_of_largest = |count: fn(&Load) -> u32| {
        capacities.sort_by_key(|capacity| Reverse(count(capacity)));
        capacities[..usable].iter().map(|capacity| u64::from(count(capacity))).sum::<u64>()
    };
    let max_gpus = sum_of_largest(|load| load.gpus);
    let max_tasks = sum_of_largest(|load| load.tasks);
    Some(if max_gpus < total.gpus.into() {
        Obstacle::TooFewGpus { nodes, max_gpus }
    } else if max_tasks < total.tasks.into() {
        Obstacle::TooFewTasks { nodes, max_tasks }
    } else {
        Obstacle::CpusAndGpusApart { nodes }
    })
}
