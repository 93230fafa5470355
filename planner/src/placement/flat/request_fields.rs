//! Lists a request field by field, for the messages that name its parts. A new field of a request is added here.

use berth_ledger::{Memory, NodeRange, Resources};

use super::demand::Demand;
use crate::placement::obstacle::gpu_noun;
use crate::wording::counted;

/// A count that advice may lower, and the flag that sets it.
pub(super) struct CountFlag {
    pub flag: &'static str,
    pub count: fn(&mut Resources) -> Option<&mut u32>,
}

pub(super) const COUNT_FLAGS: &[CountFlag] = &[
    CountFlag { flag: "--gpus", count: |asked| asked.gpus.as_mut()?.total.as_mut() },
    CountFlag { flag: "--gpus-per-node", count: |asked| asked.gpus.as_mut()?.per_node.as_mut() },
    CountFlag { flag: "--gpus-per-socket", count: |asked| asked.gpus.as_mut()?.per_socket.as_mut() },
    CountFlag { flag: "--gpus-per-task", count: |asked| asked.gpus.as_mut()?.per_task.as_mut() },
    CountFlag { flag: "--ntasks", count: |asked| asked.tasks.as_mut() },
    CountFlag { flag: "--ntasks-per-node", count: |asked| asked.tasks_per_node.as_mut() },
    CountFlag { flag: "--ntasks-per-gpu", count: |asked| asked.layout.tasks_per_gpu.as_mut() },
    CountFlag { flag: "--cpus-per-task", count: |asked| asked.cpus_per_task.as_mut() },
    CountFlag { flag: "--cpus-per-gpu", count: |asked| asked.cpus_per_gpu.as_mut() },
    CountFlag { flag: "--core-spec", count: |asked| asked.layout.core_spec.as_mut() },
    CountFlag { flag: "--sockets-per-node", count: |asked| asked.layout.sockets_per_node.as_mut() },
    CountFlag { flag: "--cores-per-socket", count: |asked| asked.layout.cores_per_socket.as_mut() },
];

/// A part of a request that advice may leave out: its name in messages, and how to remove it.
type Omission = (&'static str, fn(&mut Resources));

pub(super) const OMISSIONS: &[Omission] = &[
    ("--nodes", |asked| asked.nodes = None),
    ("--nodelist", |asked| asked.named_nodes.clear()),
    ("--exclude", |asked| asked.excluded_nodes.clear()),
    ("--partition", |asked| asked.partitions.clear()),
    ("--constraint", |asked| (asked.features, asked.feature_choices) = Default::default()),
    ("a GPU type", |asked| asked.gpus.iter_mut().for_each(|gpus| (gpus.kind, gpus.mix) = Default::default())),
    ("--gres-flags", |asked| asked.gpus.iter_mut().for_each(|gpus| gpus.bind_cores = false)),
    ("--ntasks-per-socket", |asked| asked.layout.tasks_per_socket = None),
    ("--ntasks-per-core", |asked| asked.layout.tasks_per_core = None),
    ("a limit on threads", |asked| asked.layout.threads_per_core = None),
];

/// The request in a few words, such as "2 tasks of 8 CPUs and 4 h100 GPUs per node on 2 nodes".
pub(super) fn summary(demand: &Demand, bounds: NodeRange) -> String {
    let resources = demand.resources;
    let mut tasks = match (resources.task_count(), resources.tasks_on_each_node().unwrap_or(1)) {
        (Some(total), _) => counted(total, "task"),
        (None, each) => counted(each, "task"),
    };
    if let Some(cpus) = resources.cpus_per_task {
        tasks += &format!(" of {}", counted(cpus, "CPU"));
    }
    if resources.task_count().is_none() && resources.nodes.is_some() {
        tasks += " per node";
    }
    let mut parts = vec![tasks];
    if let Some(gpus) = &resources.gpus {
        let noun = gpu_noun(gpus.kind.as_ref());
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
