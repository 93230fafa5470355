//! G2 for a flat request: its counts of nodes, tasks, CPUs, GPUs and memory.

use std::collections::BTreeSet;

use super::error::InvalidPlacement;
use crate::model::placement::{Binding, Placement, Share};
use crate::model::request::{InvalidRequest, Memory, Resources};

pub(super) fn check_flat(placement: &Placement, resources: &Resources) -> Result<(), InvalidPlacement> {
    let bounds = resources.node_range_up_to(u32::MAX).map_err(InvalidRequest::from)?;
    let shares = &placement.shares;
    let offered = shares.len() as u64;
    let asked = offered.clamp(bounds.min.into(), bounds.max.into());
    if asked != offered {
        return Err(InvalidPlacement::WrongCount { what: "nodes", asked, offered });
    }
    let listed = resources.layout.distribution.listed_tasks();
    shares.iter().try_for_each(|share| check_share(share, resources, listed.get(&share.node).copied()))?;
    let tasks = shares.iter().map(|share| u64::from(share.tasks)).sum();
    if let Some(asked) = resources.task_count().map(u64::from).filter(|&asked| asked != tasks) {
        return Err(InvalidPlacement::WrongCount { what: "tasks", asked, offered: tasks });
    }
    let offered = shares.iter().map(|share| suitable_gpus(share, resources)).sum();
    match resources.gpus.as_ref().and_then(|gpus| gpus.total).map(u64::from) {
        Some(asked) if !is_right_gpu_count(resources, asked, offered) => {
            Err(InvalidPlacement::WrongCount { what: "GPUs", asked, offered })
        }
        _ => Ok(()),
    }
}

fn suitable_gpus(share: &Share, resources: &Resources) -> u64 {
    share.gpus.iter().filter(|gpu| resources.gpus.as_ref().is_none_or(|asked| asked.accepts_type(&gpu.kind))).count()
        as u64
}

/// Only a request for whole nodes may hold more GPUs than it asked for.
fn is_right_gpu_count(resources: &Resources, asked: u64, offered: u64) -> bool {
    offered == asked || resources.exclusive && offered > asked
}

fn check_share(share: &Share, resources: &Resources, listed_tasks: Option<u32>) -> Result<(), InvalidPlacement> {
    let expect = |holds: bool, what, asked, offered| match holds {
        true => Ok(()),
        false => Err(InvalidPlacement::WrongCountOnNode { node: share.node.clone(), what, asked, offered }),
    };
    let at_least = |what, asked, offered| expect(offered >= asked, what, asked, offered);
    let (tasks, cpus, gpus) = (u64::from(share.tasks), u64::from(share.cpus), suitable_gpus(share, resources));

    let max_tasks = resources.tasks_per_node.map_or(u64::MAX, u64::from);
    let asked = listed_tasks.or(resources.tasks_on_each_node()).map_or(tasks.clamp(1, max_tasks), u64::from);
    expect(tasks == asked, "tasks", asked, tasks)?;

    let tasks_per_gpu = resources.layout.tasks_per_gpu.map(u64::from);
    let asked = tasks.next_multiple_of(tasks_per_gpu.unwrap_or(1));
    expect(tasks == asked, "tasks", asked, tasks)?;

    let asked_gpus = resources.gpus.as_ref().map_or(Some(0), |asked| {
        let by_tasks = asked.per_task.map(|each| u64::from(each) * tasks).or(tasks_per_gpu.map(|each| tasks / each));
        asked.per_node.map(u64::from).or(by_tasks)
    });
    let per_socket = resources.gpus.as_ref().and_then(|asked| asked.per_socket).unwrap_or(0);
    let min_gpus = (u64::from(per_socket) * u64::from(resources.layout.sockets_per_node.unwrap_or(0))).max(1);
    match asked_gpus {
        Some(asked) => expect(is_right_gpu_count(resources, asked, gpus), "GPUs", asked, gpus)?,
        None => at_least("GPUs", min_gpus, gpus)?,
    }
    for (kind, &asked) in resources.gpus.iter().flat_map(|asked| &asked.mix) {
        at_least("GPUs of one type", asked.into(), share.gpus.iter().filter(|gpu| gpu.kind == *kind).count() as u64)?;
    }
    let held = share.gpus.len() as u64;
    expect(resources.exclusive || held == gpus, "GPUs of other types", 0, held - gpus)?;

    // Amounts per GPU or per CPU apply to what was asked for, and not to the extra ones that come with a whole node or
    // unit.
    let counted_gpus = asked_gpus.unwrap_or(if resources.exclusive { min_gpus } else { gpus });
    let needed_cpus = resources.cpus_for(share.tasks, counted_gpus as u32).into();
    at_least("cores", 1, share.cores.len().into())?;
    at_least("CPUs", needed_cpus, cpus)?;
    let memory = match resources.memory {
        Some(Memory::PerNode(mib)) => mib,
        Some(Memory::PerCpu(mib)) => mib.saturating_mul(needed_cpus),
        Some(Memory::PerGpu(mib)) => mib.saturating_mul(counted_gpus),
        Some(Memory::WholeNode) | None => 0,
    };
    at_least("MiB of memory", memory, share.memory_mib)?;
    is_valid_binding(share, resources).then_some(()).ok_or(InvalidPlacement::InconsistentTasks)
}

/// Checks that tasks are bound only to the share's own threads, that each has enough, and that no two share one.
fn is_valid_binding(share: &Share, resources: &Resources) -> bool {
    let Binding { threads, threads_per_task, specialized_cores } = &share.binding;
    let each = u64::from(*threads_per_task);
    threads.iter().all(|thread| share.cores.contains(thread.core()) && !specialized_cores.contains(thread.core()))
        && BTreeSet::from_iter(threads).len() == threads.len()
        && each * u64::from(share.tasks) <= threads.len() as u64
        && (each == 0 || each >= resources.cpus_per_task.unwrap_or(1).into())
}
