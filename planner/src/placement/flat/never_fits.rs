//! Puts into words why the fleet cannot hold a request: what was asked, what is in the way, and the most there is.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use berth_ledger::{BitSet, Devices, GpuType, Label, Memory, NodeName, NodeRange, NodeSpec, Resources, TaskCapacity};

use super::advice;
use super::demand::{Demand, Load};
use super::offer::{Offer, has_gpus};
use crate::placement::PlanContext;

/// Why no amount of waiting would help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NeverFitsError {
    #[error("the cluster has no nodes yet; start an agent")]
    NoNodes,
    #[error("there is no partition {asked}; {}", choices("partitions", known))]
    UnknownPartition { asked: Label, known: BTreeSet<Label> },
    #[error("no node has the feature {asked}; {}", choices("features", known))]
    UnknownFeature { asked: Label, known: BTreeSet<Label> },
    #[error("no node has a GPU of type {asked}; {}", choices("GPU types", known))]
    UnknownGpuType { asked: GpuType, known: BTreeSet<GpuType> },
    #[error("the fleet has no resource of type {asked}; {}", choices("types", known))]
    UnknownType { asked: Label, known: BTreeSet<String> },
    #[error("there is no node {0}; `berth nodes` lists them")]
    UnknownNode(NodeName),
    #[error("node {node} was asked for, but cannot take part: {cause}")]
    NamedNodeUnsuitable { node: NodeName, cause: String },
    #[error("no nodes of this cluster can hold {asked}: {}", obstacles.join("; "))]
    TooLarge { asked: String, obstacles: Vec<String> },
    #[error("{0}")]
    Contradiction(String),
    #[error("{cause}; it would fit {}", changes.join(", or "))]
    FitsIfChanged { cause: Box<Self>, changes: Vec<String> },
}

impl NeverFitsError {
    /// This takes some dozens of checks, so it is for the user who asked and not for each pass of the scheduler.
    pub(crate) fn with_advice(self, site: PlanContext, resources: &Resources) -> Self {
        if !matches!(self, Self::TooLarge { .. } | Self::NamedNodeUnsuitable { .. }) {
            return self;
        }
        let changes = match &resources.nested {
            Some(nested) => crate::placement::nested::what_would_fit(site, resources, nested),
            None => advice::what_would_fit(site, resources),
        };
        if changes.is_empty() { self } else { Self::FitsIfChanged { cause: Box::new(self), changes } }
    }
}

/// Why an idle node can take no part of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shortage {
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

fn choices<T: Display>(what: &str, known: &BTreeSet<T>) -> String {
    const MAX_SHOWN: usize = 20;
    let shown: Vec<_> = known.iter().take(MAX_SHOWN).map(T::to_string).collect();
    match known.len() {
        0 => format!("this cluster has no {what}"),
        1..=MAX_SHOWN => format!("the {what} here are: {}", shown.join(", ")),
        _ => format!("the {what} here include: {}", shown.join(", ")),
    }
}

pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The request in a few words, such as "2 tasks of 8 CPUs and 4 h100 GPUs per node on 2 nodes".
pub(crate) fn summary(demand: &Demand, bounds: NodeRange) -> String {
    let resources = demand.resources;
    let mut tasks = match (resources.task_count(), resources.tasks_on_each_node().unwrap_or(1)) {
        (Some(total), _) => counted(total, "task"),
        (None, each) => counted(each, "task"),
    };
    tasks.extend(resources.cpus_per_task.map(|each| format!(" of {}", counted(each, "CPU"))));
    tasks.extend((resources.task_count().is_none() && resources.nodes.is_some()).then_some(" per node"));
    let mut parts = vec![tasks];
    if let Some(gpus) = &resources.gpus {
        let noun = gpus.kind.as_ref().map_or("GPU".to_owned(), |kind| format!("{kind} GPU"));
        for (count, per) in [
            (gpus.total, ""),
            (gpus.per_node, " per node"),
            (gpus.per_socket, " per socket"),
            (gpus.per_task, " per task"),
        ] {
            parts.extend(count.map(|count| counted(count, &noun) + per));
        }
    }
    parts.extend(resources.cpus_per_gpu.map(|each| counted(each, "CPU") + " per GPU"));
    parts.extend(match resources.memory {
        Some(Memory::PerNode(mib)) => Some(format!("{mib} MiB per node")),
        Some(Memory::PerCpu(mib)) => Some(format!("{mib} MiB per CPU")),
        Some(Memory::PerGpu(mib)) => Some(format!("{mib} MiB per GPU")),
        Some(Memory::WholeNode) | None => None,
    });
    let nodes = match bounds {
        NodeRange { min, max } if min == max => format!(" on {}", counted(min, "node")),
        NodeRange { min: 1, .. } => String::new(),
        NodeRange { min, .. } => format!(" on at least {min} nodes"),
    };
    parts.join(", ") + &nodes
}

/// Why `count` nodes like these can take no part of the request.
pub(crate) fn obstacle(lack: Shortage, nodes: &[&NodeSpec], count: u32, demand: &Demand) -> String {
    let most = |amount: &dyn Fn(&NodeSpec) -> u64| nodes.iter().map(|node| amount(node)).max().unwrap_or(0);
    let (subject, up_to) =
        if count == 1 { ("1 node has".to_owned(), "") } else { (format!("{count} nodes have"), "at most ") };
    let gpus = most(&|node| suitable_gpus(demand, node).len().into());
    let noun = demand.gpu_kind.as_ref().map_or("GPU".to_owned(), |kind| format!("{kind} GPU"));
    let what = match lack {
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
pub(crate) fn shortfall(mut capacities: Vec<Load>, total: Load, bounds: NodeRange) -> Option<String> {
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
