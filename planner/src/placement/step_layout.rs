//! Where a step's tasks go inside its allocation, and which CPUs and GPUs they get.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Fleet, GpuType, GpuUuid, NodeName, Placement, Share, Step, StepShare, Thread};

use crate::placement::counted;

/// Which of an allocation's nodes a step uses, for how many tasks, and with how much of each.
#[derive(Clone, Debug, Default)]
pub struct StepLayout {
    /// All are used. If `nodes` allows fewer, they are the choice.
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
    /// `kept` is what other steps keep from it. The step has no number yet.
    pub fn place(
        &self,
        fleet: &Fleet,
        placement: &Placement,
        kept: &BTreeMap<&NodeName, Vec<&StepShare>>,
        offers: Offers,
    ) -> Result<Step, String> {
        if let Some(stranger) = self.named_nodes.iter().find(|node| placement.share_index(node).is_none()) {
            return Err(format!("node {stranger} is not one of its nodes"));
        }
        let is_unnamed = |share: &Share| !self.named_nodes.contains(&share.node);
        let count = self.node_count(placement)?;
        let shares = placement.shares.iter().filter(|share| self.named_nodes.len() < count || !is_unnamed(share));
        let kept_on = |node: &NodeName| kept.get(node).map_or(&[][..], Vec::as_slice);
        let mut rooms =
            Vec::from_iter(shares.map(|share| self.needs.capacity_in(fleet, share, kept_on(&share.node), offers)));

        // Nodes are taken in their order if they can be, and otherwise the roomiest.
        rooms.sort_by_key(|room| (is_unnamed(room.share), room.max_tasks == 0));
        self.fill(&rooms[..count]).or_else(|_| {
            let wanted = if let StepGpus::Total(total) = self.needs.gpus { total as usize } else { 0 };
            rooms.sort_by_key(|room| {
                (is_unnamed(room.share), room.max_tasks == 0, Reverse((room.gpus.len().min(wanted), room.max_tasks)))
            });
            self.fill(&rooms[..count])
        })
    }

    fn node_count(&self, placement: &Placement) -> Result<usize, String> {
        let all = placement.shares.len();
        let count = match (self.nodes, self.named_nodes.len()) {
            (Some(nodes), _) => nodes as usize,
            (None, 0) => {
                let mut missing = self.tasks.unwrap_or(1);
                let last = placement.shares.iter().position(|share| {
                    missing = missing.saturating_sub(share.tasks);
                    missing == 0
                });
                last.map_or(all, |at| at + 1)
            }
            (None, named) => named,
        };
        if (1..=all).contains(&count) { Ok(count) } else { Err(format!("it has {all} nodes, not {count}")) }
    }

    /// Tasks go first where the allocation has its own, and then wherever there is room.
    fn fill(&self, rooms: &[NodeCapacity]) -> Result<Step, String> {
        if let Some(NodeCapacity { share, .. }) = rooms.iter().find(|room| room.is_gone) {
            return Err(format!("node {} is lost", share.node));
        }
        if let Some(NodeCapacity { share, offered, .. }) = rooms.iter().find(|room| room.max_tasks == 0) {
            let (cpus, gpus) = (counted(share.cpus, "CPU"), counted(*offered as u32, "GPU"));
            return Err(format!("what it asks for is not among the {cpus} and {gpus} on node {}", share.node));
        }
        let (count, most) = (rooms.len() as u32, rooms.iter().map(|room| u64::from(room.max_tasks)).sum::<u64>());
        let total = self.tasks.unwrap_or(count);
        if !(u64::from(count)..=most).contains(&total.into()) {
            return Err(format!("{count} of its nodes can run {count} to {most} tasks, not {total}"));
        }
        let (mut tasks, mut left) = (vec![1; rooms.len()], total - count);
        for ceiling in
            [|room: &NodeCapacity| room.share.tasks.min(room.max_tasks), |room: &NodeCapacity| room.max_tasks]
        {
            for (room, tasks) in rooms.iter().zip(&mut tasks) {
                let more = left.min(ceiling(room).saturating_sub(*tasks));
                *tasks += more;
                left -= more;
            }
        }
        let portions = self.needs.portions(rooms, &tasks)?;
        let tasks = rooms.iter().map(|room| room.share.node.clone()).zip(tasks).collect();
        Ok(Step { tasks, shares: portions, ..Step::default() })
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
        let by_cpus = match self.cpus_per_task {
            None if kept.is_empty() => share.cpus.max(share.tasks),
            Some(each) if kept.iter().all(|portion| !portion.threads.is_empty()) => {
                let taken = BTreeSet::from_iter(kept.iter().flat_map(|portion| &portion.threads));
                threads.extend(threads_of(fleet, share).into_iter().filter(|thread| !taken.contains(thread)));
                threads.len() as u32 / each.max(1)
            }
            _ => 0,
        };
        let suits = |&at: &u32| self.gpu_type.as_ref().is_none_or(|kind| *kind == share.gpus[at as usize].kind);
        let is_free = |&at: &u32| !kept.iter().any(|portion| portion.gpus.contains(at));
        let offered = (0..share.gpus.len() as u32).filter(|&at| offers(&share.node, &share.gpus[at as usize].uuid));
        let suitable = offered.clone().filter(suits);
        let gpus = Vec::from_iter(suitable.clone().filter(is_free));
        let if_free = |least: u32| if gpus.len() >= least as usize { u32::MAX } else { 0 };
        let by_gpus = match self.gpus {
            StepGpus::All => if_free(suitable.count() as u32),
            StepGpus::Total(total) => if_free(total.min(1)),
            StepGpus::PerNode(each) => if_free(each),
            StepGpus::PerTask(each) => (gpus.len() as u32).checked_div(each).unwrap_or(u32::MAX),
        };
        let is_gone = fleet.node(share.node.as_str()).is_some_and(|node| node.condition.is_given_up());
        let most_tasks = if is_gone { 0 } else { by_cpus.min(by_gpus) };
        NodeCapacity { share, threads, gpus, offered: offered.count(), max_tasks: most_tasks, is_gone }
    }

    fn portions(&self, rooms: &[NodeCapacity], tasks: &[u32]) -> Result<Vec<StepShare>, String> {
        if *self == Self::default() && rooms.iter().all(|room| room.offered == room.share.gpus.len()) {
            return Ok(Vec::new());
        }
        let (gpus, gpus_per_task) = match self.gpus {
            StepGpus::All => (vec![u32::MAX; rooms.len()], 0),
            StepGpus::Total(total) => (deal_gpus(rooms, total)?, 0),
            StepGpus::PerNode(each) => (vec![each; rooms.len()], 0),
            StepGpus::PerTask(each) => (tasks.iter().map(|tasks| tasks * each).collect(), each),
        };
        let portion = |((room, tasks), gpus): ((&NodeCapacity, &u32), u32)| StepShare {
            threads: room.threads[..(tasks * self.cpus_per_task.unwrap_or(0)) as usize].into(),
            gpus: room.gpus.iter().copied().take(gpus as usize).collect(),
            gpus_per_task,
            exclusive: self.exclusive,
        };
        Ok(rooms.iter().zip(tasks).zip(gpus).map(portion).collect())
    }
}

/// As evenly as the nodes allow, and unless there are none at all, at least one to each.
fn deal_gpus(rooms: &[NodeCapacity], total: u32) -> Result<Vec<u32>, String> {
    let (count, most) = (rooms.len(), rooms.iter().map(|room| room.gpus.len()).sum::<usize>());
    if total > 0 && !(count..=most).contains(&(total as usize)) {
        return Err(format!("{count} of its nodes can give a step {count} to {most} GPUs, not {total}"));
    }
    let turns = (0..most).flat_map(|round| (0..count).filter(move |&at| round < rooms[at].gpus.len()));
    let mut dealt = vec![0; count];
    turns.take(total as usize).for_each(|at| dealt[at] += 1);
    Ok(dealt)
}

/// Those of the allocation's own tasks come first and in order, so the first lie near the first GPUs.
fn threads_of(fleet: &Fleet, share: &Share) -> Vec<Thread> {
    if !share.binding.threads.is_empty() {
        return share.binding.threads.clone();
    }
    let cores = fleet.node(share.node.as_str()).map_or(&[][..], |node| &node.spec.topology.cores);
    let places = |core: u32| 0..cores.get(core as usize).map_or(0, |core| core.cpus.len() as u32);
    share.cores.iter().flat_map(|core| places(core).map(move |place| Thread::new(core, place))).collect()
}
