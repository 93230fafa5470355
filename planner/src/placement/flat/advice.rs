//! For a request that can never fit: small changes to it that would, each checked against the fleet.

use berth_ledger::{Memory, NodeRange, Resources};

use super::feasibility;
use crate::placement::PlanContext;

const MAX_SHOWN: usize = 3;
/// Each check goes through every node that the request names, and the leader decides nothing else meanwhile.
const MAX_NAMES: usize = 256;

/// A count that can be lowered, under the flag that gives it.
struct Knob {
    flag: &'static str,
    count: fn(&mut Resources) -> Option<&mut u32>,
}

const KNOBS: &[Knob] = &[
    Knob { flag: "--gpus", count: |asked| asked.gpus.as_mut()?.total.as_mut() },
    Knob { flag: "--gpus-per-node", count: |asked| asked.gpus.as_mut()?.per_node.as_mut() },
    Knob { flag: "--gpus-per-socket", count: |asked| asked.gpus.as_mut()?.per_socket.as_mut() },
    Knob { flag: "--gpus-per-task", count: |asked| asked.gpus.as_mut()?.per_task.as_mut() },
    Knob { flag: "--ntasks", count: |asked| asked.tasks.as_mut() },
    Knob { flag: "--ntasks-per-node", count: |asked| asked.tasks_per_node.as_mut() },
    Knob { flag: "--ntasks-per-gpu", count: |asked| asked.layout.tasks_per_gpu.as_mut() },
    Knob { flag: "--cpus-per-task", count: |asked| asked.cpus_per_task.as_mut() },
    Knob { flag: "--cpus-per-gpu", count: |asked| asked.cpus_per_gpu.as_mut() },
    Knob { flag: "--core-spec", count: |asked| asked.layout.core_spec.as_mut() },
    Knob { flag: "--sockets-per-node", count: |asked| asked.layout.sockets_per_node.as_mut() },
    Knob { flag: "--cores-per-socket", count: |asked| asked.layout.cores_per_socket.as_mut() },
];

type Omission = (&'static str, fn(&mut Resources));

const OMISSIONS: &[Omission] = &[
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

/// Phrases such as "with --gpus=8" and "without --constraint".
pub(crate) fn what_would_fit(site: PlanContext, resources: &Resources) -> Vec<String> {
    if resources.named_nodes.len() + resources.excluded_nodes.len() > MAX_NAMES {
        return Vec::new();
    }
    let adviser = Adviser { context: site, resources };
    let lowered = KNOBS.iter().filter_map(|knob| adviser.lower(knob));
    let others = [Adviser::fewer_nodes, Adviser::less_memory].into_iter().filter_map(|advise| advise(&adviser));
    let omitted = OMISSIONS.iter().filter(|(_, omit)| adviser.fits(omit)).map(|(what, _)| format!("without {what}"));
    lowered.chain(others).chain(omitted).take(MAX_SHOWN).collect()
}

struct Adviser<'a> {
    context: PlanContext<'a>,
    resources: &'a Resources,
}

impl Adviser<'_> {
    fn fits(&self, change: impl FnOnce(&mut Resources)) -> bool {
        let mut changed = self.resources.clone();
        change(&mut changed);
        changed != *self.resources
            && changed.validate().is_ok()
            && feasibility::search_plans(self.context, &changed).is_ok()
    }

    /// A large value below `asked` that fits, found by bisection: the largest, unless fitting values have gaps.
    fn largest(&self, asked: u64, set: impl Fn(&mut Resources, u64)) -> Option<u64> {
        let fits = |value: u64| self.fits(|resources| set(resources, value));
        // Other counts may rule out the least values, as a number of nodes does for tasks.
        let nodes = self.resources.nodes.map_or(1, |range| range.min.into());
        let (mut low, mut high) = ([1, nodes].into_iter().find(|&value| value < asked && fits(value))?, asked);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if fits(middle) { low = middle } else { high = middle }
        }
        Some(low)
    }

    fn lower(&self, knob: &Knob) -> Option<String> {
        let asked = *(knob.count)(&mut self.resources.clone())?;
        let set = |resources: &mut Resources, value: u64| {
            (knob.count)(resources).into_iter().for_each(|count| *count = value as u32);
        };
        Some(format!("with {}={}", knob.flag, self.largest(asked.into(), set)?))
    }

    fn fewer_nodes(&self) -> Option<String> {
        let set = |resources: &mut Resources, count: u64| {
            resources.nodes = Some(NodeRange { min: count as u32, max: count as u32 });
        };
        Some(format!("with --nodes={}", self.largest(self.resources.nodes?.min.into(), set)?))
    }

    fn less_memory(&self) -> Option<String> {
        let (flag, asked, memory): (_, _, fn(u64) -> Memory) = match self.resources.memory? {
            Memory::PerNode(mib) => ("--mem", mib, Memory::PerNode),
            Memory::PerCpu(mib) => ("--mem-per-cpu", mib, Memory::PerCpu),
            Memory::PerGpu(mib) => ("--mem-per-gpu", mib, Memory::PerGpu),
            Memory::WholeNode => return None,
        };
        Some(format!("with {flag}={}M", self.largest(asked, |resources, mib| resources.memory = Some(memory(mib)))?))
    }
}
