//! Named devices for a window, and the check that they are all that was asked for (G2).

use std::collections::BTreeSet;

use crate::{BitSet, GpuType, GpuUuid, Kind, Memory, NodeName, Request, Resources, Span, Time, Window};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldGpu {
    pub uuid: GpuUuid,
    pub kind: GpuType,
    /// As it was when booked.
    pub index: u32,
}

/// An allocation's part of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: NodeName,
    pub tasks: u32,
    /// Hardware threads.
    pub cpus: u32,
    pub cores: BitSet,
    pub memory_mib: u64,
    pub gpus: Vec<HeldGpu>,
}

/// A planner's proposal. It becomes a booking only inside an [`Allocation`](crate::Allocation), which checks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Includes the margin.
    pub window: Window,
    /// The last part of the window, kept for stopping the work and releasing the devices.
    pub margin: Span,
    pub shares: Vec<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotWhole {
    #[error("it names {offered} {what}, but {asked} were asked for")]
    WrongCount { what: &'static str, asked: u64, offered: u64 },
    #[error("on {node} it names {offered} {what}, but {asked} were asked for")]
    WrongCountOnNode { node: NodeName, what: &'static str, asked: u64, offered: u64 },
    #[error("it names node {0} twice")]
    RepeatedNode(NodeName),
    #[error("it names GPU {0} twice")]
    RepeatedGpu(GpuUuid),
    #[error("it leaves out node {0}, which was asked for")]
    MissingNode(NodeName),
    #[error("it uses node {0}, which the request rules out")]
    UnwantedNode(NodeName),
    #[error("its window lasts {offered}, but {asked} is needed")]
    WrongLength { asked: Span, offered: Span },
    #[error("its request is invalid: {0}")]
    BadRequest(#[from] crate::BadRequest),
    #[error("its record of releases or steps does not match its nodes")]
    InconsistentRun,
}

impl Placement {
    /// When the work is told to stop.
    pub fn work_end(&self) -> Time {
        self.window.end - self.margin
    }

    pub fn share_index(&self, node: &NodeName) -> Option<usize> {
        self.shares.iter().position(|share| share.node == *node)
    }

    pub(crate) fn check_whole(&self, kind: &Kind, request: &Request) -> Result<(), NotWhole> {
        let asked = if kind.is_job() { request.limit + self.margin } else { request.limit };
        if self.window.length() != asked || self.margin >= asked {
            return Err(NotWhole::WrongLength { asked, offered: self.window.length() });
        }
        let resources = &request.resources;
        self.check_nodes(resources)?;
        let mut gpus = BTreeSet::new();
        for share in &self.shares {
            check_share(share, resources)?;
            if let Some(gpu) = share.gpus.iter().find(|gpu| !gpus.insert(&gpu.uuid)) {
                return Err(NotWhole::RepeatedGpu(gpu.uuid.clone()));
            }
        }
        let tasks = self.shares.iter().map(|share| u64::from(share.tasks)).sum();
        if let Some(asked) = resources.task_count().map(u64::from).filter(|&asked| asked != tasks) {
            return Err(NotWhole::WrongCount { what: "tasks", asked, offered: tasks });
        }
        let offered = self.shares.iter().map(|share| suitable_gpus(share, resources)).sum();
        match resources.gpus.as_ref().and_then(|gpus| gpus.total).map(u64::from) {
            Some(asked) if !gpu_count_serves(resources, asked, offered) => {
                Err(NotWhole::WrongCount { what: "GPUs", asked, offered })
            }
            _ => Ok(()),
        }
    }

    fn check_nodes(&self, resources: &Resources) -> Result<(), NotWhole> {
        let bounds = resources.node_bounds().map_err(crate::BadRequest::Contradiction)?;
        let offered = self.shares.len() as u64;
        let asked = offered.clamp(bounds.min.into(), bounds.max.into());
        if asked != offered {
            return Err(NotWhole::WrongCount { what: "nodes", asked, offered });
        }
        let mut used = BTreeSet::new();
        let choosing = resources.chooses_among_named();
        for Share { node, .. } in &self.shares {
            if !used.insert(node) {
                return Err(NotWhole::RepeatedNode(node.clone()));
            }
            if resources.excluded_nodes.contains(node) || choosing && !resources.named_nodes.contains(node) {
                return Err(NotWhole::UnwantedNode(node.clone()));
            }
        }
        match resources.named_nodes.iter().find(|node| !choosing && !used.contains(node)) {
            Some(node) => Err(NotWhole::MissingNode(node.clone())),
            None => Ok(()),
        }
    }
}

fn suitable_gpus(share: &Share, resources: &Resources) -> u64 {
    let wanted = resources.gpus.as_ref().and_then(|gpus| gpus.kind.as_ref());
    share.gpus.iter().filter(|gpu| wanted.is_none_or(|kind| gpu.kind == *kind)).count() as u64
}

/// Only a request for whole nodes may hold more GPUs than it asked for.
fn gpu_count_serves(resources: &Resources, asked: u64, offered: u64) -> bool {
    offered == asked || resources.exclusive && offered > asked
}

fn check_share(share: &Share, resources: &Resources) -> Result<(), NotWhole> {
    let expect = |holds: bool, what, asked, offered| match holds {
        true => Ok(()),
        false => Err(NotWhole::WrongCountOnNode { node: share.node.clone(), what, asked, offered }),
    };
    let at_least = |what, asked, offered| expect(offered >= asked, what, asked, offered);
    let (tasks, cpus, gpus) = (u64::from(share.tasks), u64::from(share.cpus), suitable_gpus(share, resources));

    let task_ceiling = resources.tasks_per_node.map_or(u64::MAX, u64::from);
    let asked = resources.tasks_on_each_node().map_or(tasks.clamp(1, task_ceiling), u64::from);
    expect(tasks == asked, "tasks", asked, tasks)?;

    let asked_gpus = resources
        .gpus
        .as_ref()
        .map_or(Some(0), |asked| asked.per_node.map(u64::from).or(asked.per_task.map(|each| u64::from(each) * tasks)));
    match asked_gpus {
        Some(asked) => expect(gpu_count_serves(resources, asked, gpus), "GPUs", asked, gpus)?,
        None => at_least("GPUs", 1, gpus)?,
    }
    let held = share.gpus.len() as u64;
    expect(resources.exclusive || held == gpus, "GPUs of other types", 0, held - gpus)?;

    // Extra GPUs and CPUs that come with whole nodes or units bring no further needs of their own.
    let needy_gpus = asked_gpus.unwrap_or(if resources.exclusive { 1 } else { gpus });
    let needed_cpus = (tasks * u64::from(resources.cpus_per_task.unwrap_or(1)))
        .max(needy_gpus * u64::from(resources.cpus_per_gpu.unwrap_or(0)));
    at_least("cores", 1, share.cores.len().into())?;
    at_least("CPUs", needed_cpus, cpus)?;
    let memory = match resources.memory {
        Some(Memory::PerNode(mib)) => mib,
        Some(Memory::PerCpu(mib)) => mib.saturating_mul(needed_cpus),
        Some(Memory::PerGpu(mib)) => mib.saturating_mul(needy_gpus),
        Some(Memory::WholeNode) | None => 0,
    };
    at_least("MiB of memory", memory, share.memory_mib)
}
