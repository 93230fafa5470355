//! Where a step's tasks go inside its allocation, and which CPUs and GPUs they get.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Fleet, GpuType, GpuUuid, NodeName, Placement, Share, Step, StepShare, Thread};

use crate::wording::counted;

/// Which of an allocation's nodes a step uses, for how many tasks, and with how much of each.
#[derive(Clone, Debug, Default)]
pub struct StepLayout {
    /// All of them are used. If `nodes` allows fewer, the step's nodes are chosen among them.
    pub named_nodes: BTreeSet<NodeName>,
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub needs: StepNeeds,
}

/// By default a step may use all that its allocation has on its nodes, beside any other step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepNeeds {
    /// At least 1. `None` means all of the CPUs on its nodes.
    pub cpus_per_task: Option<u32>,
    pub gpus: StepGpus,
    pub gpu_type: Option<GpuType>,
    /// It gets nothing that another exclusive step has.
    pub exclusive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepGpus {
    #[default]
    All,
    Total(u32),
    PerNode(u32),
    PerTask(u32),
}

/// Why a step does not fit in its allocation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StepLayoutError {
    #[error("node {0} is not one of its nodes")]
    ForeignNode(NodeName),
    #[error("it has {held} nodes, not {asked}")]
    WrongNodeCount { held: usize, asked: usize },
    #[error("node {0} is lost")]
    LostNode(NodeName),
    #[error(
        "what it asks for is not among the {} and {} on node {node}", counted(*cpus, "CPU"), counted(*gpus, "GPU")
    )]
    TooLargeForNode { node: NodeName, cpus: u32, gpus: u32 },
    #[error("{nodes} of its nodes can run {nodes} to {max} tasks, not {asked}")]
    WrongTaskCount { nodes: u32, max: u64, asked: u32 },
    #[error("{nodes} of its nodes can give a step {nodes} to {max} GPUs, not {asked}")]
    WrongGpuCount { nodes: usize, max: usize, asked: u32 },
}

/// What a step could have of one share.
struct NodeCapacity<'a> {
    share: &'a Share,
    /// Empty for a step that takes all of them.
    threads: Vec<Thread>,
    gpus: Vec<u32>,
    /// How many of the share's GPUs are in service.
    offered: usize,
    max_tasks: u32,
    /// Its node is lost or dead.
    is_gone: bool,
}

/// Whether a node's GPU may be given to a step.
type Offers<'a> = &'a dyn Fn(&NodeName, &GpuUuid) -> bool;

impl StepLayout {
    /// `kept` is what other exclusive steps have on each node. The step has no number yet.
    pub fn place(
        &self,
        fleet: &Fleet,
        placement: &Placement,
        kept: &BTreeMap<&NodeName, Vec<&StepShare>>,
        offers: Offers,
    ) -> Result<Step, StepLayoutError> {
        if let Some(foreign) = self.named_nodes.iter().find(|node| placement.share_index(node).is_none()) {
            return Err(StepLayoutError::ForeignNode(foreign.clone()));
        }
        let is_unnamed = |share: &Share| !self.named_nodes.contains(&share.node);
        let count = self.node_count(placement)?;
        let shares = placement.shares.iter().filter(|share| self.named_nodes.len() < count || !is_unnamed(share));
        let kept_on = |share: &Share| kept.get(&share.node).map_or(&[][..], Vec::as_slice);
        let capacity_of = |share| self.needs.capacity_in(fleet, share, kept_on(share), offers);
        let mut capacities = Vec::from_iter(shares.map(capacity_of));

        // Named nodes come first, then those with any room. The allocation's order decides the rest, if that works.
        let preference = |capacity: &NodeCapacity| (is_unnamed(capacity.share), capacity.max_tasks == 0);
        capacities.sort_by_key(preference);
        self.fill(&capacities[..count]).or_else(|_| {
            let wanted_gpus = if let StepGpus::Total(total) = self.needs.gpus { total as usize } else { 0 };
            let room = |capacity: &NodeCapacity| (capacity.gpus.len().min(wanted_gpus), capacity.max_tasks);
            capacities.sort_by_key(|capacity| (preference(capacity), Reverse(room(capacity))));
            self.fill(&capacities[..count])
        })
    }

    fn node_count(&self, placement: &Placement) -> Result<usize, StepLayoutError> {
        let all = placement.shares.len();
        let count = match (self.nodes, self.named_nodes.len()) {
            (Some(nodes), _) => nodes as usize,
            (None, 0) => {
                // It takes as many of the first nodes as have that many of the allocation's own tasks.
                let mut missing = self.tasks.unwrap_or(1);
                let last = placement.shares.iter().position(|share| {
                    missing = missing.saturating_sub(share.tasks);
                    missing == 0
                });
                last.map_or(all, |at| at + 1)
            }
            (None, named) => named,
        };
        if (1..=all).contains(&count) {
            Ok(count)
        } else {
            Err(StepLayoutError::WrongNodeCount { held: all, asked: count })
        }
    }

    /// Tasks go first where the allocation has its own, and then wherever there is room.
    fn fill(&self, capacities: &[NodeCapacity]) -> Result<Step, StepLayoutError> {
        if let Some(NodeCapacity { share, .. }) = capacities.iter().find(|capacity| capacity.is_gone) {
            return Err(StepLayoutError::LostNode(share.node.clone()));
        }
        if let Some(NodeCapacity { share, offered, .. }) = capacities.iter().find(|capacity| capacity.max_tasks == 0) {
            return Err(StepLayoutError::TooLargeForNode {
                node: share.node.clone(),
                cpus: share.cpus,
                gpus: *offered as u32,
            });
        }
        let count = capacities.len() as u32;
        let max: u64 = capacities.iter().map(|capacity| u64::from(capacity.max_tasks)).sum();
        let total = self.tasks.unwrap_or(count);
        if !(u64::from(count)..=max).contains(&total.into()) {
            return Err(StepLayoutError::WrongTaskCount { nodes: count, max, asked: total });
        }
        let (mut tasks, mut left) = (vec![1; capacities.len()], total - count);
        let own_tasks = |capacity: &NodeCapacity| capacity.share.tasks.min(capacity.max_tasks);
        let all_that_fit = |capacity: &NodeCapacity| capacity.max_tasks;
        for ceiling in [own_tasks, all_that_fit] {
            for (capacity, tasks) in capacities.iter().zip(&mut tasks) {
                let more = left.min(ceiling(capacity).saturating_sub(*tasks));
                *tasks += more;
                left -= more;
            }
        }
        let shares = self.needs.shares(capacities, &tasks)?;
        let tasks = capacities.iter().map(|capacity| capacity.share.node.clone()).zip(tasks).collect();
        Ok(Step { tasks, shares, ..Step::default() })
    }
}

impl StepNeeds {
    fn capacity_in<'a>(
        &self,
        fleet: &Fleet,
        share: &'a Share,
        kept: &[&StepShare],
        offers: Offers,
    ) -> NodeCapacity<'a> {
        let mut threads = Vec::new();
        // A step that has no list of threads has all of them, and so leaves none to this one.
        let by_cpus = match self.cpus_per_task {
            None if kept.is_empty() => share.cpus.max(share.tasks),
            Some(each) if kept.iter().all(|step_share| !step_share.threads.is_empty()) => {
                let taken = BTreeSet::from_iter(kept.iter().flat_map(|step_share| &step_share.threads));
                threads.extend(threads_of(fleet, share).into_iter().filter(|thread| !taken.contains(thread)));
                threads.len() as u32 / each.max(1)
            }
            _ => 0,
        };
        let suits = |&at: &u32| self.gpu_type.as_ref().is_none_or(|kind| *kind == share.gpus[at as usize].kind);
        let is_free = |&at: &u32| !kept.iter().any(|step_share| step_share.gpus.contains(at));
        let offered = (0..share.gpus.len() as u32).filter(|&at| offers(&share.node, &share.gpus[at as usize].uuid));
        let suitable = offered.clone().filter(suits);
        let gpus = Vec::from_iter(suitable.clone().filter(is_free));
        let if_free = |min: u32| if gpus.len() >= min as usize { u32::MAX } else { 0 };
        let by_gpus = match self.gpus {
            StepGpus::All => if_free(suitable.count() as u32),
            StepGpus::Total(total) => if_free(total.min(1)),
            StepGpus::PerNode(each) => if_free(each),
            StepGpus::PerTask(each) => (gpus.len() as u32).checked_div(each).unwrap_or(u32::MAX),
        };
        let is_gone = fleet.node(share.node.as_str()).is_some_and(|node| node.condition.is_given_up());
        let max_tasks = if is_gone { 0 } else { by_cpus.min(by_gpus) };
        NodeCapacity { share, threads, gpus, offered: offered.count(), max_tasks, is_gone }
    }

    fn shares(&self, capacities: &[NodeCapacity], tasks: &[u32]) -> Result<Vec<StepShare>, StepLayoutError> {
        // No shares at all means that the step has everything.
        if *self == Self::default() && capacities.iter().all(|capacity| capacity.offered == capacity.share.gpus.len()) {
            return Ok(Vec::new());
        }
        let (gpus, gpus_per_task) = match self.gpus {
            StepGpus::All => (vec![u32::MAX; capacities.len()], 0),
            StepGpus::Total(total) => (spread_gpus(capacities, total)?, 0),
            StepGpus::PerNode(each) => (vec![each; capacities.len()], 0),
            StepGpus::PerTask(each) => (tasks.iter().map(|tasks| tasks * each).collect(), each),
        };
        let step_share = |((capacity, tasks), gpus): ((&NodeCapacity, &u32), u32)| StepShare {
            threads: capacity.threads[..(tasks * self.cpus_per_task.unwrap_or(0)) as usize].into(),
            gpus: capacity.gpus.iter().copied().take(gpus as usize).collect(),
            gpus_per_task,
            exclusive: self.exclusive,
        };
        Ok(capacities.iter().zip(tasks).zip(gpus).map(step_share).collect())
    }
}

/// Spreads a step's GPUs as evenly as the nodes allow. Each node gets at least one, unless the total is 0.
fn spread_gpus(capacities: &[NodeCapacity], total: u32) -> Result<Vec<u32>, StepLayoutError> {
    let count = capacities.len();
    let max: usize = capacities.iter().map(|capacity| capacity.gpus.len()).sum();
    if total > 0 && !(count..=max).contains(&(total as usize)) {
        return Err(StepLayoutError::WrongGpuCount { nodes: count, max, asked: total });
    }
    let turns = (0..max).flat_map(|round| (0..count).filter(move |&at| round < capacities[at].gpus.len()));
    let mut given = vec![0; count];
    turns.take(total as usize).for_each(|at| given[at] += 1);
    Ok(given)
}

/// A share's threads. Those of the allocation's own tasks come first and in order, so the first lie near the first GPUs.
fn threads_of(fleet: &Fleet, share: &Share) -> Vec<Thread> {
    if !share.binding.threads.is_empty() {
        return share.binding.threads.clone();
    }
    let cores = fleet.node(share.node.as_str()).map_or(&[][..], |node| &node.spec.topology.cores);
    let places = |core: u32| 0..cores.get(core as usize).map_or(0, |core| core.cpus.len() as u32);
    share.cores.iter().flat_map(|core| places(core).map(move |place| Thread::new(core, place))).collect()
}
