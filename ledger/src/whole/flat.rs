//! G2 for a flat request: its counts of nodes, tasks, CPUs, GPUs and memory.

use super::NotWhole;
use crate::{BadRequest, Memory, Placement, Resources, Share};

pub(super) fn check(placement: &Placement, resources: &Resources) -> Result<(), NotWhole> {
    let (bounds, shares) = (resources.node_bounds().map_err(BadRequest::Contradiction)?, &placement.shares);
    let offered = shares.len() as u64;
    let asked = offered.clamp(bounds.min.into(), bounds.max.into());
    if asked != offered {
        return Err(NotWhole::WrongCount { what: "nodes", asked, offered });
    }
    shares.iter().try_for_each(|share| check_share(share, resources))?;
    let tasks = shares.iter().map(|share| u64::from(share.tasks)).sum();
    if let Some(asked) = resources.task_count().map(u64::from).filter(|&asked| asked != tasks) {
        return Err(NotWhole::WrongCount { what: "tasks", asked, offered: tasks });
    }
    let offered = shares.iter().map(|share| suitable_gpus(share, resources)).sum();
    match resources.gpus.as_ref().and_then(|gpus| gpus.total).map(u64::from) {
        Some(asked) if !gpu_count_serves(resources, asked, offered) => {
            Err(NotWhole::WrongCount { what: "GPUs", asked, offered })
        }
        _ => Ok(()),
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
