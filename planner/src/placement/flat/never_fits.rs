//! Puts into words why the fleet cannot hold a request: what is in the way, and the most that there is.

use std::cmp::Reverse;

use berth_ledger::{BitSet, Devices, NodeRange, NodeSpec, TaskCapacity};

use super::demand::{Demand, Load};
use super::offer::{Offer, has_gpus};
use crate::wording::counted;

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
                Offer::new(demand, node, Devices { memory_mib: u64::MAX, ..all }).map_or(Self::Layout, |_| Self::Memory)
            }
        }
    }
}

fn suitable_gpus(demand: &Demand, node: &NodeSpec) -> BitSet {
    (0..).zip(&node.gpus).filter(|(_, gpu)| demand.suits(gpu)).map(|(slot, _)| slot).collect()
}

fn usable_cpus(demand: &Demand, node: &NodeSpec) -> u32 {
    let mut cores = node.bookable_cores();
    cores.subtract(&demand.resources.layout.specialized_cores(node));
    TaskCapacity::new(demand.resources, &node.topology, &cores).cpus()
}

/// Why `count` nodes like these can take no part of the request.
pub(super) fn obstacle(shortage: Shortage, nodes: &[&NodeSpec], count: u32, demand: &Demand) -> String {
    let most = |amount: &dyn Fn(&NodeSpec) -> u64| nodes.iter().map(|node| amount(node)).max().unwrap_or(0);
    let (subject, up_to) =
        if count == 1 { ("1 node has".to_owned(), "") } else { (format!("{count} nodes have"), "at most ") };
    let gpus = most(&|node| suitable_gpus(demand, node).len().into());
    let noun = demand.gpu_kind.as_ref().map_or("GPU".to_owned(), |kind| format!("{kind} GPU"));
    let what = match shortage {
        Shortage::Partition => "the wrong partition".to_owned(),
        Shortage::Features => "the wrong features".to_owned(),
        Shortage::Shape => "too few sockets, cores per socket or threads per core".to_owned(),
        Shortage::Gpus if demand.gpus(|gpus| gpus.mix.first_key_value()).is_some() => {
            "too few GPUs of those types".to_owned()
        }
        Shortage::Gpus if gpus == 0 => format!("no {noun}"),
        Shortage::Gpus => format!("{up_to}{}", counted(gpus, &noun)),
        Shortage::Cpus => format!("{up_to}{}", counted(most(&|node| usable_cpus(demand, node).into()), "CPU")),
        Shortage::Layout => "no room for it within the limits on sockets, cores and nearness to GPUs".to_owned(),
        Shortage::Memory => format!("{up_to}{} MiB of memory", most(&|node| node.memory_mib)),
    };
    format!("{subject} {what}")
}

/// Why the nodes that could take part are not enough together.
pub(super) fn shortfall(mut capacities: Vec<Load>, total: Load, bounds: NodeRange) -> Option<String> {
    let usable = capacities.len().min(bounds.max as usize);
    let nodes = counted(usable as u64, "suitable node");
    if usable < bounds.min as usize {
        return (usable > 0).then(|| format!("there {} only {nodes}", if usable == 1 { "is" } else { "are" }));
    }
    let mut best = |count: fn(&Load) -> u32| {
        capacities.sort_by_key(|capacity| Reverse(count(capacity)));
        capacities[..usable].iter().map(|capacity| u64::from(count(capacity))).sum::<u64>()
    };
    Some(match (best(|load| load.gpus), best(|load| load.tasks)) {
        (gpus, _) if gpus < total.gpus.into() => format!("{nodes} can give at most {}", counted(gpus, "GPU")),
        (_, tasks) if tasks < total.tasks.into() => {
            format!("{nodes} can take at most {} like that", counted(tasks, "task"))
        }
        _ => format!("no {nodes} have both the CPUs and the GPUs"),
    })
}
